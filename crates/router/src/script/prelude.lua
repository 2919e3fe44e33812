-- Runs before the script. It takes away what reaches outside the interpreter, and the ways in
-- which a mistake could outlast the time limit.
local check_time = ...
local error, rawget, type = error, rawget, type
local raw_pcall, raw_setmetatable = pcall, setmetatable

dofile, loadfile, load = nil, nil, nil
os = { clock = os.clock, date = os.date, difftime = os.difftime, getenv = os.getenv, time = os.time }

-- A loop around pcall would otherwise swallow the limit's error for ever.
local function checked(ok, ...)
  if not ok then check_time() end
  return ok, ...
end

function pcall(...)
  return checked(raw_pcall(...))
end

-- Lua's own would run the handler inside the clock's hook, where nothing can stop it.
local function handled(handler, ok, ...)
  if ok then return ok, ... end
  return false, handler(...)
end

function xpcall(action, handler, ...)
  return handled(handler, checked(raw_pcall(action, ...)))
end

-- Nor does the hook run during a finalizer.
function setmetatable(table, metatable)
  if type(metatable) == "table" and rawget(metatable, "__gc") ~= nil then
    error("__gc is not available; remove it", 2)
  end
  return raw_setmetatable(table, metatable)
end
