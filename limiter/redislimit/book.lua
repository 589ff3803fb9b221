-- Books turns for one host. Times are microseconds, counted from the server's now.
--
-- KEYS[1]  a hash: "rate" is when the bucket is full again, "interval" is
--          "<time for one token>@<the rate that it goes with>", and "window:<per>"
--          lists "<time of the latest>:<count>," for each sixtieth of the span
-- ARGV     count, within, the furthest that within can be, interval (0 for no
--          rate), burst, the bucket's tally, and then each window's count, span and
--          tally. A tally is the unbooked requests and the least that is used.
-- returns  the time until the first free turn; for the bucket and for each window,
--          what is used, the time until that falls and by how much; and the time
--          until each booked turn

-- A batch is short, and is one turn when the line is long, so replicas take turns.
local BATCH, LONG_LINE = 50000, 1000000
-- A window's places are held a little longer, since a turn is used a little late.
local PARTS, LATE = 60, 50000

local key = KEYS[1]
local count, within, furthest = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local interval, burst, unbooked, least = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

local fields, windows = {'rate', 'interval'}, {}
for i = 8, #ARGV, 4 do
  local per = tonumber(ARGV[i + 1])
  table.insert(fields, 'window:' .. ARGV[i + 1])
  table.insert(windows, {
    limit = tonumber(ARGV[i]), unbooked = tonumber(ARGV[i + 2]), least = tonumber(ARGV[i + 3]),
    part = per / PARTS, held = per + math.min(per / PARTS, LATE),
  })
end

local stored = redis.pcall('HMGET', key, unpack(fields))
if stored.err then
  if not string.find(stored.err, 'WRONGTYPE') then return stored end
  redis.call('DEL', key)
  stored = {}
end

-- Whatever no replica could have written is started afresh. One with a lower rate
-- writes times that are far off, but never past the key's expiry.
local full = math.max((tonumber(string.match(stored[1] or '', '^%d+$') or '') or 0) - now, 0)
if full > furthest + burst * interval + 1 and full > redis.call('PTTL', key) * 1000 then full = 0 end

-- If the last writer had another rate, the tokens that are missing stay the same:
-- 100 s at 1 a second become 10 s at 10 a second. A higher rate takes over at once,
-- and a lower one when it books a turn.
local changed, refilled = false, math.huge
local theirs, written = string.match(stored[2] or '', '^([%d.]+)@(%d+)$')
theirs = written == stored[1] and tonumber(theirs or '') or 0
if interval > 0 and theirs > 0 and theirs ~= interval then
  changed, refilled = interval < theirs, full
  full = math.min(full / theirs * interval, 2 ^ 51)
end
if interval > 0 and unbooked + least > 0 then
  full, changed = math.max(full, least * interval) + unbooked * interval, true
end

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

local function add(w, at, n)
  local last = w.groups[#w.groups]
  if not last or math.floor((now + at) / w.part) > math.floor((now + last.at) / w.part) then
    last = {at = at, n = 0}
    table.insert(w.groups, last)
  end
  last.at, last.n, w.used, changed = math.max(last.at, at), last.n + n, w.used + n, true
end

for i, w in ipairs(windows) do
  w.groups, w.used = read(w, stored[i + 2] or '')
  w.passed, w.freed = 0, 0
  local missing = math.max(w.least - w.used, 0) + w.unbooked
  if missing > 0 then add(w, 0, missing) end
end

-- place returns the first time, from at on, at which every window has room.
local function place(at)
  for _, w in ipairs(windows) do
    while w.used - w.freed >= w.limit do
      w.passed = w.passed + 1
      w.freed = w.freed + w.groups[w.passed].n
      at = math.max(at, w.groups[w.passed].at + w.held)
    end
  end
  return at
end

-- token returns the first time, from at on, at which the bucket has a token.
local function token(at)
  if interval == 0 then return at end
  return math.max(at, full - (burst - 1) * interval)
end

-- Rounding first keeps a sum of fractions from making a turn that is due look late.
local function whole(time) return math.ceil(time - 0.001) end

local turns, room = {}, place(0)
local at = token(room)
while #turns < count and whole(at) <= within do
  full, changed = math.max(full, at) + interval, true
  for _, w in ipairs(windows) do add(w, at, 1) end
  table.insert(turns, whole(at))
  within = math.min(within, turns[1] + BATCH, math.max(turns[1], LONG_LINE))
  at = token(place(at))
end
if not changed then at = math.max(room, math.min(at, refilled)) end

local reply = {whole(at), 0, 0, 1}
if interval > 0 and full > 0 then
  reply[2] = math.min(whole(full / interval), 2 ^ 51)
  reply[3] = whole(math.min(full - (reply[2] - 1) * interval, interval))
end
for _, w in ipairs(windows) do
  table.insert(reply, w.used)
  table.insert(reply, w.groups[1] and whole(w.groups[1].at + w.held) or 0)
  table.insert(reply, w.groups[1] and w.groups[1].n or 0)
end
for _, turn in ipairs(turns) do table.insert(reply, turn) end
if not changed then return reply end

local values, life = {}, 0
if interval > 0 then
  local text = string.format('%.0f', now + whole(full))
  values, life = {'rate', text, 'interval', ARGV[4] .. '@' .. text}, full
end
for i, w in ipairs(windows) do
  local text = {}
  for j, g in ipairs(w.groups) do text[j] = string.format('%.0f:%.0f,', now + whole(g.at), g.n) end
  table.insert(values, fields[i + 2])
  table.insert(values, table.concat(text))
  if #text > 0 then life = math.max(life, w.groups[#text].at + w.held) end
end
redis.call('HSET', key, unpack(values))
life = math.ceil(life / 1000) + 1000
if redis.call('PTTL', key) < life then redis.call('PEXPIRE', key, string.format('%.0f', life)) end
return reply
