-- Warns at sbatch about a risky job, or a missing output directory. It never blocks or alters a job.
-- See cli_filter.lua for its use. Works with Lua 5.1 to 5.4, and needs curl and timeout.

local M = {
  socket = "/run/jobrisk/socket",
  threshold = 0.5,       -- warn from this risk up
  cool_down_s = 600,     -- at most one warning of each kind for a user in this time
  deadline_s = 0.2,      -- then give up, silently
  check_output_directory = true,
}

local HEADER = "jobrisk-warning-1"

-- Users' text goes through a private file, and is only ever data to the shell. Even the test of the directory
-- runs under the deadline, because a dead file server would hang it.
local ASK = [[
missing=
for stream in output error; do
  IFS= read -r folder
  if [ -z "$missing" ] && [ -n "$folder" ] && [ ! -d "$folder" ]; then missing=$stream; fi
done
exec curl -q --silent --fail --unix-socket "$1" --data-binary @- --data "missing=$missing" http://jobrisk/warn
]]

local function quoted(text)
  return "'" .. text:gsub("'", "'\\''") .. "'"
end

local function encoded(value)
  return (tostring(value):gsub("[^A-Za-z0-9]", function(c) return string.format("%%%02X", c:byte()) end))
end

-- Up to the first part of the path that is named after the job's id, task or node.
local function directory_of(options, stream)
  local path = options[stream]
  if not M.check_output_directory or not path then return "" end
  path = path:gsub("%%([xu])", {x = options["job-name"], u = os.getenv("USER")})
  if path:sub(1, 1) ~= "/" then path = options["chdir"] .. "/" .. path end
  return path:match("^([^%%%c]*)/") or ""
end

local function ask(options, file_name)
  local form = {
    options = slurm.json_cli_options(options),
    cwd = options["chdir"] or "/",
    output = directory_of(options, "output"),
    error = directory_of(options, "error"),
    threshold = M.threshold,
    cool_down_s = M.cool_down_s,
  }
  local file = assert(io.open(file_name, "w"))
  file:write(form.output, "\n", form.error, "\n")
  for name, value in pairs(form) do file:write(name, "=", encoded(value), "&") end
  file:close()
  local pipe = assert(io.popen(string.format(
    "exec 2>/dev/null <%s; exec /usr/bin/env -i PATH=/usr/bin:/bin timeout -s KILL %s sh -c %s sh %s",
    quoted(file_name), quoted(tostring(M.deadline_s)), quoted(ASK), quoted(M.socket))))
  local answer = pipe:read(4096)
  pipe:close()
  return answer
end

local function warn(options, component)
  if options["type"] ~= "sbatch" or (component or 0) > 0 then return end
  local file_name = os.tmpname()
  local asked, answer = pcall(ask, options, file_name)
  os.remove(file_name)
  local mark = HEADER:gsub("%-", "%%-")
  local lines = asked and answer and answer:match("^" .. mark .. "\n(.*)" .. mark .. "\n$")
  for line in (lines or ""):gmatch("[^\n]+") do
    io.stderr:write("jobrisk: ", (line:gsub("%c", "?")), "\n")
  end
end

function M.warn(options, component)
  pcall(warn, options, component)
end

return M
