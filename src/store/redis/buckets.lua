-- spile: applies a batch of requests. script.rs writes ARGV[1] and reads the reply.
--
-- A bucket is the time at which it is full. Times and spans are pairs, ms and ticks, since one
-- double cannot hold them. Ticks may run over a millisecond or be negative. For the difference of
-- two pairs, ms * per_ms + ticks is exact when it is small, and always has the right sign.
--
-- A call of a library function costs as much as dozens of operators, so the usual path makes few.
local READ, TAKE, TAKE_UP_TO, CHARGE, GIVE_BACK, FORGET, RESET = 0, 1, 2, 3, 4, 5, 6
local END_OF_TIME_MS = 2 ^ 42
local call, decode, encode, format = redis.call, struct.unpack, struct.pack, string.format
local keys, input = KEYS, ARGV[1]

local time = call('TIME')
local us = time[2] + 0
local server_ms, server_ns = time[1] * 1000 + (us - us % 1000) / 1000, us % 1000 * 1000

-- Each is {ms, ticks, when it was written, how long to keep it if it has changed}.
local buckets = call('MGET', unpack(keys))
for key = 1, #keys do
  local value, ms, ticks, written_ms, keep_ms = buckets[key], 0, 0, 0, nil
  if value and #value == 24 then
    ms, ticks, written_ms = decode('<ddd', value)
  end
  -- The clock has stepped back, as it can in a failover. That must not add to anyone's debt.
  if written_ms > server_ms then
    ms, written_ms, keep_ms = ms - (written_ms - server_ms), server_ms, ms - written_ms
  end
  buckets[key] = { ms, ticks, written_ms, keep_ms }
end

-- The time, and then each bucket as it was found.
local reply, replied, at = { server_ms, server_ns, 0, 0 }, 2, 1
while at <= #input do
  local count, is_manual = input:byte(at, at + 1)
  local now_ms, now_ns, written_ms, grace_ms = server_ms, server_ns, server_ms, 0
  at = at + 2
  if is_manual == 1 then
    written_ms, grace_ms, now_ms, now_ns, at = 0, decode('<ddd', input, at)
  end

  -- Several buckets change together or not at all.
  local passes, changed = true, count == 1 and buckets or {}
  for _ = 1, count do
    local key, kind, per_ms, tokens, span_ms, span_ticks, bound_ms, bound_ticks, inherits
    key, kind, per_ms, tokens, span_ms, span_ticks, bound_ms, bound_ticks, inherits, at =
      decode('<HBddddddB', input, at)
    local now_ticks = now_ns * per_ms / 1000000
    now_ticks = now_ticks - now_ticks % 1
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
    reply[replied + 1], reply[replied + 2], replied = ms, ticks, replied + 2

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
      local guess = math.floor((room_ms * per_ms + room_ticks) / (span_ms * per_ms + span_ticks)) + 1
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
    elseif kind == RESET then -- kept for span, so that no host carries an earlier limit's debt in
      changed[key] = { now_ms, now_ticks, written_ms, span_ms + 1 + grace_ms }
    elseif add_ms * per_ms + add_ticks ~= 0 then
      ticks = now_ticks + short_ticks + add_ticks
      local whole_ms = (ticks - ticks % per_ms) / per_ms
      ms, ticks = now_ms + short_ms + add_ms + whole_ms, ticks % per_ms
      -- A bucket that expired before its carry had refilled would inherit it again.
      needed_ms = needed_ms > ms and needed_ms or ms
      changed[key] = { ms, ticks, written_ms, needed_ms - now_ms + grace_ms }
    end
  end

  if passes and count > 1 then
    for key, bucket in pairs(changed) do
      buckets[key] = bucket
    end
  end
end

for key = 1, #keys do
  local bucket = buckets[key]
  local keep_ms = bucket[4]
  if keep_ms then
    -- Two more, for the ticks and for the server's rounding of its own clock.
    keep_ms = keep_ms > 0 and keep_ms + 2 or 2
    -- '%d' is the faster, but may have only 32 bits.
    keep_ms = format(keep_ms < 2 ^ 31 and '%d' or '%.0f', keep_ms)
    call('SET', keys[key], encode('<ddd', bucket[1], bucket[2], bucket[3]), 'PX', keep_ms)
  end
end
return encode('<' .. string.rep('d', replied), unpack(reply, 1, replied))
