"""An audit or an evaluation as a document, and a document as HTML."""
