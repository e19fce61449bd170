-- A site has one cli_filter.lua, beside slurm.conf. If you have one already, add the pcall to its pre_submit.

function slurm_cli_setup_defaults(options, early_pass)
  return slurm.SUCCESS
end

function slurm_cli_pre_submit(options, component)
  pcall(function()
    local jobrisk = dofile("/etc/slurm/jobrisk_warn.lua")
    jobrisk.socket = "/run/jobrisk/socket"
    jobrisk.threshold = 0.5
    jobrisk.cool_down_s = 600
    jobrisk.warn(options, component)
  end)
  return slurm.SUCCESS
end

function slurm_cli_post_submit(component, job_id, step_id)
  return slurm.SUCCESS
end
