-- Every change that a worker makes to tasks in Redis. One call is one action, and is atomic.
--
-- Under the prefix mcpfsm:SERVER-NAME: there are
--
--   task:ID          a hash of the task's text, its revision, its pool, the names of its latest
--                    changes and, while a worker runs it, when that worker's lease ends and how
--                    many bytes of params its handler holds
--   tasks-in:POOL    a sorted set of the ids, by the time at which each task expires
--   tasks-of:OWNER   the same, for one principal or session
--   spare-in:POOL, spare-of:OWNER
--                    the same, for the tasks that may be deleted early to make room
--   accounts:POOL    a hash of each task's size and owner, each owner's bytes, and the pool's.
--                    aio/server/tasks/shares.py says how they are counted
--   tasks-created    a sorted set of the latest ids, which outlasts the tasks
--
-- The instances of a workflow are kept in the same way, under mcpfsm:SERVER-NAME:workflow:NAME:.
--
-- As in store.lua, each action is safe to repeat.

local created = KEYS[1]
local prefix, lease_ms, action = ARGV[1], tonumber(ARGV[2]), ARGV[7]
local max_tasks, max_tasks_per_owner = tonumber(ARGV[3]), tonumber(ARGV[4])
local max_bytes, max_bytes_per_owner = tonumber(ARGV[5]), tonumber(ARGV[6])

local REMEMBERED_MS = 30 * 24 * 3600 * 1000
-- Of the names of a task's latest changes.
local NAMES_LENGTH = 256

local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function key(kind, name) return prefix .. kind .. ':' .. name end
local function has_lapsed(lease) return lease and tonumber(lease) <= now end
local function account(pool, field) return tonumber(call('HGET', key('accounts', pool), field)) or 0 end

local function keep_for(kept, ttl_ms)
    if call('PTTL', kept) < ttl_ms then call('PEXPIRE', kept, ttl_ms) end
end

-- Each pool may take a third of Redis's memory, which leaves the rest to sessions.
local function fit_limits_to_memory()
    local info = redis.pcall('INFO', 'memory')
    local memory = type(info) == 'string' and tonumber(string.match(info, 'maxmemory:(%d+)')) or 0
    if memory > 0 and memory / 3 < max_bytes then
        max_bytes_per_owner = math.ceil(max_bytes_per_owner * (memory / 3 / max_bytes))
        max_bytes = math.ceil(memory / 3)
    end
end

local function set_size(pool, owner, id, size)
    local accounts = key('accounts', pool)
    local bytes = account(pool, 'bytes-of:' .. owner) + size - account(pool, 'size:' .. id)
    local counted = owner == '' and bytes or math.min(bytes, max_bytes_per_owner)
    local total = account(pool, 'bytes') + counted - account(pool, 'counted-of:' .. owner)
    call('HSET', accounts, 'size:' .. id, size, 'owner:' .. id, owner, 'bytes', total,
        'bytes-of:' .. owner, bytes, 'counted-of:' .. owner, counted)
    if size == 0 then call('HDEL', accounts, 'size:' .. id, 'owner:' .. id) end
    if bytes == 0 then call('HDEL', accounts, 'bytes-of:' .. owner, 'counted-of:' .. owner) end
end

local function owner_of(pool, id) return call('HGET', key('accounts', pool), 'owner:' .. id) or '' end

local function index(kind, pool, owner, id, ttl_ms)
    for _, set in ipairs({key(kind .. '-in', pool), owner ~= '' and key(kind .. '-of', owner) or nil}) do
        call('ZADD', set, now + ttl_ms, id)
        keep_for(set, ttl_ms)
    end
end

local function expire_in(pool, owner, id, ttl_ms)
    call('PEXPIRE', key('task', id), ttl_ms)
    index('tasks', pool, owner, id, ttl_ms)
    keep_for(key('accounts', pool), ttl_ms)
end

local function delete(pool, id)
    local owner = owner_of(pool, id)
    for _, kind in ipairs({'tasks', 'spare'}) do
        call('ZREM', key(kind .. '-in', pool), id)
        call('ZREM', key(kind .. '-of', owner), id)
    end
    if account(pool, 'size:' .. id) > 0 then set_size(pool, owner, id, 0) end
    call('DEL', key('task', id))
end

local function make_room(pool, tasks, most_tasks, bytes_field, most_bytes, spare)
    while call('ZCOUNT', tasks, now + 1, '+inf') >= most_tasks or account(pool, bytes_field) >= most_bytes do
        local id = call('ZRANGE', spare, 0, 0)[1]
        if not id then return false end
        call('ZREM', spare, id)
        delete(pool, id)
    end
    return true
end

local actions = {}

local function has_room(pool, owner)
    return (owner == '' or make_room(pool, key('tasks-of', owner), max_tasks_per_owner,
            'bytes-of:' .. owner, max_bytes_per_owner, key('spare-of', owner)))
        and make_room(pool, key('tasks-in', pool), max_tasks, 'bytes', max_bytes, key('spare-in', pool))
end

function actions.create(id, text, ttl_ms, pool, owner, params_bytes, is_remembered, is_leased, replaces)
    if replaces ~= '' then delete(pool, replaces) end
    if call('EXISTS', key('task', id)) == 1 then return 1 end
    fit_limits_to_memory()
    for _, expired in ipairs(call('ZRANGEBYSCORE', key('tasks-in', pool), '-inf', now)) do
        delete(pool, expired)
    end
    if replaces == '' and not has_room(pool, owner) then return 0 end
    call('HSET', key('task', id), 'text', text, 'revision', 1, 'pool', pool, 'params', params_bytes)
    if is_leased == '1' then call('HSET', key('task', id), 'lease', now + lease_ms) end
    set_size(pool, owner, id, #text + params_bytes)
    expire_in(pool, owner, id, tonumber(ttl_ms))
    if is_remembered == '1' then
        call('ZADD', created, now, id)
        for _, oldest in ipairs(call('ZRANGE', created, 0, -max_tasks - 1)) do
            call('ZREM', created, oldest)
        end
        keep_for(created, ttl_ms + REMEMBERED_MS)
    end
    return 1
end

function actions.load(id)
    local text, revision, lease = unpack(call('HMGET', key('task', id), 'text', 'revision', 'lease'))
    if not text then return false end
    return {text, tonumber(revision), has_lapsed(lease) and 1 or 0}
end

function actions.swap(id, expected, text, name, keeps_lease, ttl_ms, is_spare, takes_lease)
    local task = key('task', id)
    local revision, names, pool = unpack(call('HMGET', task, 'revision', 'changes', 'pool'))
    if revision ~= expected then return names and string.find(names, name, 1, true) and 1 or 0 end
    names = string.sub(name .. ' ' .. (names or ''), 1, NAMES_LENGTH)
    call('HSET', task, 'text', text, 'revision', expected + 1, 'changes', names)
    if keeps_lease == '0' then call('HDEL', task, 'lease', 'params') end
    if takes_lease == '1' then call('HSET', task, 'lease', now + lease_ms) end
    -- A task that an earlier release stored is in no pool, and so in no account.
    if not pool then return 1 end
    local owner = owner_of(pool, id)
    fit_limits_to_memory()
    set_size(pool, owner, id, #text + (call('HGET', task, 'params') or 0))
    if ttl_ms ~= '' then expire_in(pool, owner, id, tonumber(ttl_ms)) end
    if is_spare == '1' then index('spare', pool, owner, id, call('PTTL', task)) end
    return 1
end

function actions.ids_of(owner)
    return call('ZRANGEBYSCORE', key('tasks-of', owner), now + 1, '+inf')
end

function actions.once_held(id)
    return call('ZSCORE', created, id) and 1 or 0
end

-- The ids come as one string each, since Lua can unpack only so many arguments.
function actions.poll(watched, renewed)
    for id in string.gmatch(renewed, '%S+') do
        if call('HGET', key('task', id), 'lease') then
            call('HSET', key('task', id), 'lease', now + lease_ms)
        end
    end
    local revisions = {}
    for id in string.gmatch(watched, '%S+') do
        local revision, lease = unpack(call('HMGET', key('task', id), 'revision', 'lease'))
        revisions[#revisions + 1] = has_lapsed(lease) and -1 or tonumber(revision) or 0
    end
    return revisions
end

-- Every action begins with a write that changes nothing. A demoted primary refuses it, so no worker
-- reads stale tasks there. And Redis at its maxmemory judges a script by its first write alone: it
-- refuses SET, so no task is created, and allows DEL, so a task that runs still stores its outcome.
if action == 'create' and ARGV[16] == '' then  -- It replaces none that kept room for it.
    local refusal = redis.pcall('SET', prefix .. 'nothing', '', 'XX')
    if type(refusal) == 'table' and string.find(refusal.err or '', 'OOM', 1, true) then
        return call('EXISTS', key('task', ARGV[8]))
    end
end
call('DEL', prefix .. 'nothing')
return actions[action](unpack(ARGV, 8))
