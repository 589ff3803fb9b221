-- Books turns for one host. Times are microseconds, counted from the server's now.
--
-- KEYS[1]  a hash: "rate" is when the bucket is full again, and "window:<per>"
--          lists "<time of the latest>:<count>," for each sixtieth of the span
-- ARGV     count, within, the furthest that within can be, interval (0 for no
--          rate), burst, and then a count and a span for each window
-- returns  the time until the first free turn, then until each booked one

-- A batch is short, and is one turn when the line is long, so replicas take turns.
local BATCH, LONG_LINE = 50000, 1000000
-- A window's places are held a little longer, since a turn is used a little late.
local PARTS, LATE = 60, 50000

local key = KEYS[1]
local count, within, furthest = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local interval, burst = tonumber(ARGV[4]), tonumber(ARGV[5])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

local fields, windows = {'rate'}, {}
for i = 6, #ARGV, 2 do
  local per = tonumber(ARGV[i + 1])
  table.insert(fields, 'window:' .. ARGV[i + 1])
  table.insert(windows, {limit = tonumber(ARGV[i]), part = per / PARTS, held = per + math.min(per / PARTS, LATE)})
end

local stored = redis.pcall('HMGET', key, unpack(fields))
if stored.err then
  if not string.find(stored.err, 'WRONGTYPE') then return stored end
  redis.call('DEL', key)
  stored = {}
end

-- Whatever this script could not have written is started afresh.
local full = (tonumber(string.match(stored[1] or '', '^%d+$') or '') or 0) - now
if full > furthest + burst * interval + 1 then full = 0 end

local function read(w, text)
  local groups, used, length, previous = {}, 0, 0, -math.huge
  for at, n in string.gmatch(text, '(%d+):(%d+),') do
    length = length + #at + #n + 2
    at, n = at - now, tonumber(n)
    if at < previous or at > furthest or n > 2 ^ 31 then return {}, 0 end
    if at + w.held > 0 then
      table.insert(groups, {at = at, n = n})
      used = used + n
    end
    previous = at
  end
  if length ~= #text then return {}, 0 end
  return groups, used
end

for i, w in ipairs(windows) do
  w.groups, w.used = read(w, stored[i + 1] or '')
  w.passed = 0
end

-- earliest returns the first time, from at on, at which every limit has room.
local function earliest(at)
  if interval > 0 then at = math.max(at, full - (burst - 1) * interval) end
  for _, w in ipairs(windows) do
    while w.used >= w.limit do
      w.passed = w.passed + 1
      w.used = w.used - w.groups[w.passed].n
      at = math.max(at, w.groups[w.passed].at + w.held)
    end
  end
  return at
end

local function take(at)
  full = math.max(full, at) + interval
  for _, w in ipairs(windows) do
    local last = w.groups[#w.groups]
    if not last or math.floor((now + at) / w.part) > math.floor((now + last.at) / w.part) then
      last = {at = at, n = 0}
      table.insert(w.groups, last)
    end
    last.at, last.n, w.used = math.max(last.at, at), last.n + 1, w.used + 1
  end
end

-- Rounding first keeps a sum of fractions from making a turn that is due look late.
local function whole(time) return math.ceil(time - 0.001) end

local reply, at = {0}, earliest(0)
while #reply <= count and whole(at) <= within do
  take(at)
  table.insert(reply, whole(at))
  within = math.min(within, reply[2] + BATCH, math.max(reply[2], LONG_LINE))
  at = earliest(at)
end
reply[1] = whole(at)
if #reply == 1 then return reply end

local values, life = {}, 0
if interval > 0 then
  values, life = {'rate', string.format('%.0f', now + whole(full))}, full
end
for i, w in ipairs(windows) do
  local text = {}
  for j, g in ipairs(w.groups) do text[j] = string.format('%.0f:%.0f,', now + whole(g.at), g.n) end
  table.insert(values, fields[i + 1])
  table.insert(values, table.concat(text))
  life = math.max(life, w.groups[#w.groups].at + w.held)
end
redis.call('HSET', key, unpack(values))
life = math.ceil(life / 1000) + 1000
if redis.call('PTTL', key) < life then redis.call('PEXPIRE', key, string.format('%.0f', life)) end
return reply
