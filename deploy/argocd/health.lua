-- Argo CD's health check for a NodeConfig, which it passes as `obj`.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "the controller has not seen this generation yet" }
end

local holds, reason, message = {}, "", ""
for _, condition in ipairs(status.conditions or {}) do
  holds[condition.type] = condition.status == "True"
  if condition.type == "Ready" then
    reason, message = condition.reason, condition.reason .. ": " .. condition.message
  end
end

local health = "Progressing"
if reason == "Suspended" or reason == "WaitingForWindow" or reason == "WaitingForPromotion" then
  health = "Suspended"
elseif holds.Stalled then
  health = "Degraded"
elseif holds.Ready then
  health = "Healthy"
end
return { status = health, message = message }
