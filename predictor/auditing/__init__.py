"""Why a site's jobs fail, what that costs, and which failures it could remove."""
