-- Runs before the script. It takes away what reaches outside the interpreter, and the ways in
-- which a mistake could outlast the time limit. Then it sets up how routes are called.
local caught, json_at, rehearse = ...
local error, rawget, tonumber, type = error, rawget, tonumber, type
local raw_pcall, raw_setmetatable = pcall, setmetatable
local yield = coroutine.yield

coroutine, dofile, loadfile, load = nil, nil, nil, nil
os = { clock = os.clock, date = os.date, difftime = os.difftime, getenv = os.getenv, time = os.time }

-- `caught` raises the limit's error again, which a loop around pcall would swallow for ever.
-- It also turns the router's own errors into text, as Lua's are.
local function checked(ok, ...)
  if ok then return ok, ... end
  return false, caught(...)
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

-- Nor does the hook run while values are finalized or closed.
function setmetatable(table, metatable)
  if type(metatable) == "table" and (rawget(metatable, "__gc") or rawget(metatable, "__close")) then
    error("__gc and __close are not available", 2)
  end
  return raw_setmetatable(table, metatable)
end

-- Nor inside a library function. These are the ones whose work the memory limit does not bound.
local find, gmatch, gsub, match = string.find, string.gmatch, string.gsub, string.match
local rep, move = string.rep, table.move

function string.find(...) rehearse("find", ...) return find(...) end
function string.gmatch(...) rehearse("gmatch", ...) return gmatch(...) end
function string.gsub(...) rehearse("gsub", ...) return gsub(...) end
function string.match(...) rehearse("match", ...) return match(...) end

function string.rep(text, count, between)
  if text == "" and (between or "") == "" and tonumber(count) then return "" end
  return rep(text, count, between)
end

function table.move(from, first, last, ...)
  if 0.0 + (tonumber(last) or 0) - (tonumber(first) or 0) >= 1e7 then
    error("table.move takes 10,000,000 values at most", 2)
  end
  return move(from, first, last, ...)
end

-- A yield of true asks the router to make the call that has just been noted.
local function waiting(note)
  return function(...)
    note(...)
    local answer, why = yield(true)
    if why then error(why, 2) end
    return answer
  end
end

http_request, rpc = waiting(http_request), waiting(rpc)

local function json(event, path)
  if type(event) ~= "table" or type(path) ~= "string" then error('write event:json("PATH")', 2) end
  return json_at(event.body, path)
end

local function class_for(source, topic, channel, queue)
  return { __index = { json = json, source = source, topic = topic, channel = channel, queue = queue } }
end

-- One coroutine serves event after event, which is several times as fast as starting one for each.
local function serve(route, class, body, id, attempts, timestamp)
  route(raw_setmetatable({ body = body, id = id, attempts = attempts, timestamp = timestamp }, class))
  return serve(yield(false))
end

return serve, class_for
