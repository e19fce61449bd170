-- BEGIN jobrisk: warns at sbatch about a risky job. It never blocks or alters a job.
-- Put this file beside slurm.conf. If you have a cli_filter.lua already, paste all of this at its end, but above any
-- final `return`: your functions then run first, and alone decide. Works with Lua 5.1 to 5.4; needs curl and timeout.
do
  local settings = {
    socket = "/run/jobrisk/socket",
    threshold = nil,    -- warn from this risk up; nil takes the store's threshold
    cool_down_s = 600,  -- a user hears of one series of jobs once in this time
    deadline_s = 0.2,   -- then give up, silently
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

  -- Slurm does not tell Lua its version. But 23.02, the first to create output directories, was also the first to
  -- give Lua all of its error codes instead of a few.
  local function is_before_23_02()
    return slurm.ESLURM_INVALID_LICENSES and not slurm.ESLURM_INVALID_PARTITION_NAME
  end

  -- The directory that must exist, up to the first part of the path that is named after the job's id, task or node.
  local function needed_directory(options, stream)
    local path = options[stream]
    if not (path and is_before_23_02()) then return "" end
    path = path:gsub("%%([xu])", {x = options["job-name"], u = os.getenv("USER")})
    if path:sub(1, 1) ~= "/" then path = options["chdir"] .. "/" .. path end
    return path:match("^([^%%%c]*)/") or ""
  end

  -- Only pre_submit sees the options, and only post_submit knows that there is a job.
  local form

  local function remember(options, component)
    if component > 0 then return end
    form = nil
    if options["type"] ~= "sbatch" or (tonumber(options["quiet"]) or 0) > 0 then return end
    form = {
      options = slurm.json_cli_options(options),
      cwd = options["chdir"] or "/",
      output = needed_directory(options, "output"),
      error = needed_directory(options, "error"),
      threshold = settings.threshold,
      cool_down_s = settings.cool_down_s,
    }
  end

  local function ask(file_name)
    local file = assert(io.open(file_name, "w"))
    file:write(form.output, "\n", form.error, "\n")
    for name, value in pairs(form) do file:write(name, "=", encoded(value), "&") end
    file:close()
    local pipe = assert(io.popen(string.format(
      "exec 2>/dev/null <%s; exec /usr/bin/env -i PATH=/usr/bin:/bin timeout -s KILL %s sh -c %s sh %s",
      quoted(file_name), quoted(tostring(settings.deadline_s)), quoted(ASK), quoted(settings.socket))))
    local answer = pipe:read(4096)
    pipe:close()
    return answer
  end

  local function warn(component)
    if component > 0 or not form then return end
    local file_name = os.tmpname()
    local asked, answer = pcall(ask, file_name)
    os.remove(file_name)
    local mark = HEADER:gsub("%-", "%%-")
    local lines = asked and answer and answer:match("^" .. mark .. "\n(.*)" .. mark .. "\n$")
    for line in (lines or ""):gmatch("[^\n]+") do
      io.stderr:write("jobrisk: ", (line:gsub("%c", "?")), "\n")
    end
  end

  local function allow() return slurm.SUCCESS end

  local function after(sites_own, ours)
    return function(...)
      local verdict = (sites_own or allow)(...)
      pcall(ours, ...)
      return verdict
    end
  end

  slurm_cli_setup_defaults = slurm_cli_setup_defaults or allow
  slurm_cli_pre_submit = after(slurm_cli_pre_submit, remember)
  slurm_cli_post_submit = after(slurm_cli_post_submit, warn)
end
-- END jobrisk
