-- Every change that a worker makes to tasks in Redis. One call is one action, and is atomic.
--
-- Under the prefix mcpfsm:SERVER-NAME: there are
--
--   task:ID         a hash of the task's text, its revision and, while a worker runs it, the time
--                   at which that worker's lease ends
--   tasks           a sorted set of the ids, by the time at which each task expires
--   tasks-of:OWNER  the same, for one principal or session
--
-- As in store.lua, each action is safe to repeat.

local index = KEYS[1]
local prefix, lease_ms, action = ARGV[1], tonumber(ARGV[2]), ARGV[3]

local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function task_of(id) return prefix .. 'task:' .. id end
local function index_of(owner) return prefix .. 'tasks-of:' .. owner end
local function has_lapsed(lease) return lease and tonumber(lease) <= now end

local function count_in(set)
    call('ZREMRANGEBYSCORE', set, '-inf', now)
    return call('ZCOUNT', set, '-inf', '+inf')
end

local function add_to(set, id, ttl_ms)
    call('ZADD', set, now + ttl_ms, id)
    if call('PTTL', set) < tonumber(ttl_ms) then call('PEXPIRE', set, ttl_ms) end
end

local actions = {}

function actions.create(id, text, ttl_ms, owner, most, most_per_owner)
    if call('EXISTS', task_of(id)) == 1 then return 1 end
    if count_in(index) >= tonumber(most) then return 0 end
    if owner ~= '' then
        if count_in(index_of(owner)) >= tonumber(most_per_owner) then return 0 end
        add_to(index_of(owner), id, ttl_ms)
    end
    add_to(index, id, ttl_ms)
    call('HSET', task_of(id), 'text', text, 'revision', 1, 'lease', now + lease_ms)
    call('PEXPIRE', task_of(id), ttl_ms)
    return 1
end

function actions.load(id)
    local text, revision, lease = unpack(call('HMGET', task_of(id), 'text', 'revision', 'lease'))
    if not text then return false end
    return {text, tonumber(revision), has_lapsed(lease) and 1 or 0}
end

function actions.swap(id, expected, text, keeps_lease)
    local stored, revision = unpack(call('HMGET', task_of(id), 'text', 'revision'))
    if not stored then return 0 end
    if revision ~= expected then
        local is_repeat = stored == text and tonumber(revision) == expected + 1
        if not is_repeat then return 0 end
    end
    call('HSET', task_of(id), 'text', text, 'revision', expected + 1)
    if keeps_lease == '0' then call('HDEL', task_of(id), 'lease') end
    return 1
end

function actions.ids_of(owner)
    return call('ZRANGEBYSCORE', index_of(owner), now + 1, '+inf')
end

-- The ids come as one string each, since Lua can unpack only so many arguments.
function actions.poll(watched, renewed)
    for id in string.gmatch(renewed, '%S+') do
        if call('HGET', task_of(id), 'lease') then
            call('HSET', task_of(id), 'lease', now + lease_ms)
        end
    end
    local revisions = {}
    for id in string.gmatch(watched, '%S+') do
        local revision, lease = unpack(call('HMGET', task_of(id), 'revision', 'lease'))
        revisions[#revisions + 1] = has_lapsed(lease) and -1 or tonumber(revision) or 0
    end
    return revisions
end

return actions[action](unpack(ARGV, 4))
