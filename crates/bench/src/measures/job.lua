-- One job's whole life in a queue of BullMQ's kind: it is added, taken and completed, and the oldest is dropped.
-- No key is declared. The arguments are the queue's prefix, options in MessagePack, the job's data and the time.
local prefix, options, data, now = ARGV[1], cmsgpack.unpack(ARGV[2]), ARGV[3], ARGV[4]

local function announce(event, id)
  redis.call('XADD', prefix .. 'events', 'MAXLEN', '~', 1000, '*', 'event', event, 'jobId', id)
end

local id = redis.call('INCR', prefix .. 'id')
redis.call('HSET', prefix .. id, 'name', options.name, 'data', data, 'opts', cjson.encode(options), 'timestamp', now)
redis.call('LPUSH', prefix .. 'wait', id)
announce('waiting', id)

local taken = redis.call('RPOPLPUSH', prefix .. 'wait', prefix .. 'active')
local attempt = redis.call('HINCRBY', prefix .. taken, 'attempts', 1)
assert(attempt <= options.attempts, 'a job was taken again')
local job = redis.call('HMGET', prefix .. taken, 'name', 'data')

redis.call('LREM', prefix .. 'active', -1, taken)
redis.call('ZADD', prefix .. 'completed', taken, taken)
announce('completed', taken)
if redis.call('ZCARD', prefix .. 'completed') > options.keep then
  redis.call('DEL', prefix .. redis.call('ZPOPMIN', prefix .. 'completed')[1])
end
return job
