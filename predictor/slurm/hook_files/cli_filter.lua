-- BEGIN jobrisk: warns at sbatch about a risky job. It never blocks or alters a job.
-- Put this file beside slurm.conf. If you have a cli_filter.lua already, paste all of this at its end, but above any
-- final `return`: your functions then run first, and alone decide. Works with Lua 5.1 to 5.4; needs curl and timeout.
do
  local settings = {
    socket = "/run/jobrisk/socket",
    checker = "/opt/jobrisk/bin/jobrisk",  -- checks the script, as its user; nil for no check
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
IFS= read -r script
edited=$(stat -L -c %Y -- "$script")
exec curl -q --silent --fail --unix-socket "$1" --data-binary @- --data "missing=$missing&edited_at=$edited" http://jobrisk/warn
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

  local function start(file_name, text, command)
    local file = assert(io.open(file_name, "w"))
    file:write(text)
    file:close()
    return assert(io.popen(string.format("exec 2>/dev/null <%s; exec %s", quoted(file_name), command)))
  end

  local function ask_server(file_name, deadline)
    -- A path with an escape in it is left out, which only means that an edit goes unnoticed.
    local script = not form.options:find('"wrap"%s*:') and form.options:match('"argv"%s*:%s*%[%s*"([^"]*)"') or ""
    local text = {form.output, "\n", form.error, "\n", (script:gsub("\\/", "/"):gsub("%c", "")), "\n"}
    for name, value in pairs(form) do text[#text + 1] = name .. "=" .. encoded(value) .. "&" end
    return start(file_name, table.concat(text), string.format(
      "/usr/bin/env -i PATH=/usr/bin:/bin %s sh -c %s sh %s", deadline, quoted(ASK), quoted(settings.socket)))
  end

  -- The check needs the user's own PATH, but not their Python.
  local function ask_checker(file_name, deadline)
    if not settings.checker or form.options:find('"wrap"%s*:') then return end
    return start(file_name, form.options, string.format(
      "/usr/bin/env -u PYTHONPATH -u PYTHONHOME %s %s check-for-hook", deadline, quoted(settings.checker)))
  end

  local function lines_from(pipe)
    local answer, mark = pipe:read(4096), HEADER:gsub("%-", "%%-")
    pipe:close()
    return answer and answer:match("^" .. mark .. "\n(.*)" .. mark .. "\n$") or ""
  end

  -- The two run side by side, so that together they take no longer than the deadline.
  local function warn(component)
    if component > 0 or not form then return end
    local deadline, asked = "/usr/bin/timeout -s KILL " .. quoted(tostring(settings.deadline_s)), {}
    for _, ask in ipairs({ask_checker, ask_server}) do
      local file_name = os.tmpname()
      local started, pipe = pcall(ask, file_name, deadline)
      asked[#asked + 1] = {file_name = file_name, pipe = started and pipe}
    end
    local lines = ""
    for _, each in ipairs(asked) do
      local read, answer = pcall(lines_from, each.pipe)
      os.remove(each.file_name)
      lines = lines .. (read and answer or "")
    end
    for line in lines:gmatch("[^\n]+") do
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
