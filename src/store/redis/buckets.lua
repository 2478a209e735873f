-- spile: applies a batch of requests. script.rs writes ARGV[1] and reads the reply.
--
-- A bucket is the time at which it is full. Times and spans are pairs, ms and ticks, since one
-- double cannot hold them. Ticks may run over a millisecond or be negative. For the difference of
-- two pairs, ms * per_ms + ticks is exact when it is small, and always has the right sign.
local READ, TAKE, TAKE_UP_TO, CHARGE, GIVE_BACK, FORGET = 0, 1, 2, 3, 4, 5
local END_OF_TIME_MS = 2 ^ 42
local call, decode, encode, floor = redis.call, struct.unpack, struct.pack, math.floor

local time = call('TIME')
local server_ms, server_ns = time[1] * 1000 + floor(time[2] / 1000), time[2] % 1000 * 1000

-- Each is {ms, ticks, when it was written, how long to keep it if it has changed}.
local buckets = call('MGET', unpack(KEYS))
for key, value in ipairs(buckets) do
  local ms, ticks, written_ms, keep_ms = 0, 0, 0, nil
  if value and #value == 24 then
    ms, ticks, written_ms = decode('<ddd', value)
  end
  -- The clock has stepped back, as it can in a failover. That must not add to anyone's debt.
  if written_ms > server_ms then
    ms, written_ms, keep_ms = ms - (written_ms - server_ms), server_ms, ms - written_ms
  end
  buckets[key] = { ms, ticks, written_ms, keep_ms }
end

local input, at = ARGV[1], 1
local reply = { encode('<dd', server_ms, server_ns) }
while at <= #input do
  local count, grace_ms, now_ms, now_ns
  count, grace_ms, now_ms, now_ns, at = decode('<Bddd', input, at)
  local written_ms = 0
  if now_ms < 0 then
    now_ms, now_ns, written_ms = server_ms, server_ns, server_ms
  end

  local passes, changed = true, {}
  for _ = 1, count do
    local key, kind, per_ms, tokens, span_ms, span_ticks, bound_ms, bound_ticks, inherits
    key, kind, per_ms, tokens, span_ms, span_ticks, bound_ms, bound_ticks, inherits, at =
      decode('<HBddddddB', input, at)
    local now_ticks = floor(now_ns * per_ms / 1000000)
    local ms, ticks, needed_ms = buckets[key][1], buckets[key][2], 0

    if inherits == 1 then
      local start_ticks, from_ms, from_ticks
      needed_ms, start_ticks, from_ms, from_ticks, at = decode('<dddd', input, at)
      if (from_ms - ms) * per_ms + (from_ticks - ticks) > 0
        and (needed_ms - ms) * per_ms + (start_ticks - ticks) > 0 then
        ms, ticks = needed_ms, start_ticks
        -- What is inherited is kept even on a denial, before the old bucket is gone.
        if kind ~= READ and (ms - now_ms) * per_ms + (ticks - now_ticks) > 0 then
          buckets[key] = { ms, ticks, written_ms, ms - now_ms + grace_ms }
        end
      end
    end
    reply[#reply + 1] = encode('<dd', ms, ticks)

    local short_ms, short_ticks = ms - now_ms, ticks - now_ticks
    if short_ms * per_ms + short_ticks <= 0 then
      short_ms, short_ticks = 0, 0
    end
    -- What the bucket is short afterwards, less what it was.
    local add_ms, add_ticks = 0, 0
    local room_ms, room_ticks = bound_ms - short_ms, bound_ticks - short_ticks
    local left_ms, left_ticks = END_OF_TIME_MS - now_ms - short_ms, -1 - now_ticks - short_ticks

    if kind == TAKE then -- span, if that leaves the bucket no more than bound short
      if (room_ms - span_ms) * per_ms + (room_ticks - span_ticks) >= 0
        and (left_ms - span_ms) * per_ms + (left_ticks - span_ticks) >= 0 then
        add_ms, add_ticks = span_ms, span_ticks
      else
        passes = false
      end
    elseif kind == TAKE_UP_TO then -- as many spans as fit within bound; the quotient is only a guess
      local guess = floor((room_ms * per_ms + room_ticks) / (span_ms * per_ms + span_ticks)) + 1
      for taken = math.min(tokens, guess), 1, -1 do
        if (room_ms - taken * span_ms) * per_ms + (room_ticks - taken * span_ticks) >= 0 then
          add_ms, add_ticks = taken * span_ms, taken * span_ticks
          break
        end
      end
    elseif kind == CHARGE then -- span, up to the end of time
      add_ms, add_ticks = span_ms, span_ticks
      if (left_ms - span_ms) * per_ms + (left_ticks - span_ticks) < 0 then
        add_ms, add_ticks = left_ms, left_ticks
      end
    elseif kind == GIVE_BACK then -- the least of span, what is short, and the time until bound
      add_ms, add_ticks = -span_ms, -span_ticks
      if (short_ms + add_ms) * per_ms + (short_ticks + add_ticks) < 0 then
        add_ms, add_ticks = -short_ms, -short_ticks
      end
      if (bound_ms - now_ms + add_ms) * per_ms + (bound_ticks - now_ticks + add_ticks) < 0 then
        add_ms, add_ticks = now_ms - bound_ms, now_ticks - bound_ticks
      end
      if add_ms * per_ms + add_ticks > 0 then
        add_ms, add_ticks = 0, 0
      end
    end

    if kind == FORGET then
      changed[key] = { 0, 0, 0, 0 }
    elseif add_ms * per_ms + add_ticks ~= 0 then
      ticks = now_ticks + short_ticks + add_ticks
      local whole_ms = floor(ticks / per_ms)
      ms, ticks = now_ms + short_ms + add_ms + whole_ms, ticks - whole_ms * per_ms
      -- A bucket that expired before its carry had refilled would inherit it again.
      changed[key] = { ms, ticks, written_ms, math.max(ms, needed_ms) - now_ms + grace_ms }
    end
  end

  if passes then
    for key, bucket in pairs(changed) do
      buckets[key] = bucket
    end
  end
end

for key, bucket in ipairs(buckets) do
  if bucket[4] then
    -- Two more, for the ticks and for the server's rounding of its own clock.
    local keep_ms = string.format('%.0f', math.max(bucket[4], 0) + 2)
    call('SET', KEYS[key], encode('<ddd', bucket[1], bucket[2], bucket[3]), 'PX', keep_ms)
  end
end
return table.concat(reply)
