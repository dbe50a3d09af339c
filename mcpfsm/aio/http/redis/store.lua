-- Every change that a worker makes in Redis. One call is one action, and is atomic.
--
-- Under the prefix mcpfsm:SERVER-NAME: there are
--
--   session:KEY        a session's snapshot
--   sessions           a sorted set of those keys, by the time at which each session expires
--   holders:KEY        the workers that have work for a session, by the end of each one's lease
--   worker:WORKER      exists while that worker reads its inbox, and for the idle timeout after
--   inbox:WORKER       a stream of the notes for one worker, which deletes them once it has acted
--   inbox:WORKER:state how many bytes those are, and whether a notice of a change did not fit
--   announcements      a stream that every worker reads. Each entry names the one before it
--   announcements:state
--   announcers         the workers that may have announcements to send, by when each was last seen
--   receipt:...        what an action that ended sessions returned, or that a worker signed off
--
-- A worker that loses its connection cannot tell whether its last action ran, and sends it again.
-- So each action is safe to repeat. Those that hand a session's last snapshot to one worker only
-- keep a receipt, from which the repeat gets the same answer.

-- These lie in different slots, so a cluster refuses every action. Without that, one with a single
-- shard would store notes that no worker can read.
local index, announcements, announcements_state = KEYS[1], KEYS[2], KEYS[3]
local prefix, worker, idle_ms, action = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local announcers = prefix .. 'announcers'
local signed_off = prefix .. 'receipt:' .. worker .. ':signed-off'

-- How long an expired session's snapshot waits for a worker to collect it.
local GRACE_MS = 60 * 60 * 1000
local RECEIPT_MS = 60 * 1000
-- A worker that has been silent for this long, and has not signed off, is taken for dead.
local SILENCE_MS = 60 * 1000
-- With no word from any worker for this long, it is Redis that was out of reach.
local OUTAGE_MS = 10 * 1000
local INBOX_BYTES = 64 * 1024 * 1024
local ANNOUNCEMENT_BYTES = 16 * 1024 * 1024
-- What an entry of a stream counts for, besides its data.
local ENTRY_BYTES = 128

local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function session_of(key) return prefix .. 'session:' .. key end
local function holders_of(key) return prefix .. 'holders:' .. key end
local function presence_of(name) return prefix .. 'worker:' .. name end
local function inbox_of(owner) return prefix .. 'inbox:' .. owner end
local function state_of(owner) return inbox_of(owner) .. ':state' end

local function keep_at_least(name, milliseconds)
    if call('PTTL', name) < milliseconds then call('PEXPIRE', name, milliseconds) end
end

-- Sessions.

local function snapshot_of(key)
    local expires = call('ZSCORE', index, session_of(key))
    if expires and tonumber(expires) <= now then return false end
    return call('GET', session_of(key))
end

local function restart_idle_time(key)
    call('PEXPIRE', session_of(key), idle_ms + GRACE_MS)
    call('ZADD', index, now + idle_ms, session_of(key))
    keep_at_least(index, idle_ms + GRACE_MS)
end

-- Inboxes.

local function other_holders(key)
    call('ZREMRANGEBYSCORE', holders_of(key), '-inf', now)
    local others = {}
    for _, holder in ipairs(call('ZRANGE', holders_of(key), 0, -1)) do
        if holder ~= worker then table.insert(others, holder) end
    end
    return others
end

local function has_room(owner, data)
    local used = tonumber(call('HGET', state_of(owner), 'bytes') or 0)
    return used == 0 or used + #data + ENTRY_BYTES <= INBOX_BYTES
end

local function append(owner, kind, key, data)
    call('XADD', inbox_of(owner), '*', 'kind', kind, 'key', key, 'data', data)
    call('HINCRBY', state_of(owner), 'bytes', #data + ENTRY_BYTES)
    call('PEXPIRE', inbox_of(owner), idle_ms)
    call('PEXPIRE', state_of(owner), idle_ms)
end

local function report_change(key)
    for _, holder in ipairs(other_holders(key)) do
        if has_room(holder, '') then
            append(holder, 'changed', key, '')
        else
            call('HSET', state_of(holder), 'missed', 1)
        end
    end
end

local function remove(key)
    report_change(key)
    call('DEL', session_of(key), holders_of(key))
    call('ZREM', index, session_of(key))
end

-- The epoch is the time at which the state was made. A new one shows that Redis lost its data.
local function keep_announcements()
    call('HSETNX', announcements_state, 'epoch', time[1] .. '.' .. time[2])
    call('PEXPIRE', announcements_state, GRACE_MS)
    call('PEXPIRE', announcements, GRACE_MS)
end

local actions = {}

-- Returns the epoch, and the id of the last announcement.
function actions.check()
    keep_announcements()
    local state = call('HMGET', announcements_state, 'epoch', 'last')
    return {state[1], state[2] or '0-0'}
end

function actions.create(key, snapshot, capacity)
    if not snapshot_of(key) then
        if call('ZCOUNT', index, now + 1, '+inf') >= tonumber(capacity) then return false end
        call('SET', session_of(key), snapshot)
    end
    restart_idle_time(key)
    return 1
end

function actions.load(key)
    local snapshot = snapshot_of(key)
    if snapshot then
        call('ZADD', holders_of(key), now + idle_ms, worker)
        keep_at_least(holders_of(key), idle_ms)
        restart_idle_time(key)
    end
    return snapshot
end

function actions.renew(key)
    return actions.load(key) and 1
end

function actions.release(key)
    call('ZREM', holders_of(key), worker)
    if snapshot_of(key) then restart_idle_time(key) end
end

function actions.swap(key, expected, snapshot)
    local stored = snapshot_of(key)
    if stored == expected then
        call('SET', session_of(key), snapshot)
        report_change(key)
        stored = snapshot
    end
    if stored then restart_idle_time(key) end
    return stored
end

function actions.delete(key, number)
    local receipt = prefix .. 'receipt:' .. worker .. ':delete:' .. number
    local snapshot = snapshot_of(key)
    if snapshot then
        remove(key)
        call('SET', receipt, snapshot, 'PX', RECEIPT_MS)
    end
    return call('GET', receipt)
end

-- Returns a key and a snapshot for each. The snapshot is empty if Redis has already dropped it.
function actions.collect_expired(number, count)
    local receipts = prefix .. 'receipt:' .. worker .. ':expired:'
    local receipt = receipts .. number
    call('DEL', receipts .. (number - 1))
    if call('EXISTS', receipt) == 0 then
        for _, session in ipairs(call('ZRANGEBYSCORE', index, '-inf', now, 'LIMIT', 0, count)) do
            local key = string.sub(session, #session_of('') + 1)
            call('RPUSH', receipt, key, call('GET', session) or '')
            remove(key)
        end
        call('PEXPIRE', receipt, GRACE_MS)
    end
    return call('LRANGE', receipt, 0, -1)
end

-- With no addressee, the note is for every other holder. Either all of them get it, or none.
--
-- An addressee need not be listed as a holder, since Redis may have lost that write. But it has to
-- be a worker that Redis knows, or a client could make an inbox for every name that it invents.
function actions.send(key, note, addressee)
    if addressee and call('EXISTS', presence_of(addressee)) == 0
        and not call('ZSCORE', holders_of(key), addressee) then
        return false
    end
    local owners = addressee and {addressee} or other_holders(key)
    for _, owner in ipairs(owners) do
        if not has_room(owner, note) then return false end
    end
    for _, owner in ipairs(owners) do append(owner, 'note', key, note) end
    return 1
end

function actions.announce(batch)
    local previous = call('HGET', announcements_state, 'last') or '0-0'
    local id = call('XADD', announcements, '*', 'previous', previous, 'from', worker, 'data', batch)
    call('HSET', announcements_state, 'last', id)
    local used = call('HINCRBY', announcements_state, 'bytes', #batch + ENTRY_BYTES)
    while used > ANNOUNCEMENT_BYTES and call('XLEN', announcements) > 1 do
        local oldest = call('XRANGE', announcements, '-', '+', 'COUNT', 1)[1]
        call('XDEL', announcements, oldest[1])
        used = call('HINCRBY', announcements_state, 'bytes', -(#oldest[2][6] + ENTRY_BYTES))
    end
    keep_announcements()
end

-- This worker stops, and all its announcements are in the stream. Its last `acknowledge` is on
-- another connection, and may still arrive. The receipt keeps that from listing the worker again.
function actions.sign_off()
    call('SET', signed_off, 1, 'PX', RECEIPT_MS)
    call('ZREM', announcers, worker)
end

-- A dead worker may have had announcements waiting, so every other is told that some were lost.
local function report_dead_workers()
    local reached, since = unpack(call('HMGET', announcements_state, 'reached', 'reachable_since'))
    -- Every worker is silent during an outage, so silence counts only from the outage's end.
    local is_after_outage = not since or now - reached > OUTAGE_MS
    since = is_after_outage and now or tonumber(since)
    call('HSET', announcements_state, 'reached', now, 'reachable_since', since)
    if call('EXISTS', signed_off) == 0 then call('ZADD', announcers, now, worker) end
    call('PEXPIRE', announcers, GRACE_MS)
    local silent_since = now - SILENCE_MS
    if since <= silent_since and call('ZREMRANGEBYSCORE', announcers, '-inf', silent_since) > 0 then
        actions.announce('lost')
    end
end

-- Delete the notes that this worker has acted on, given as an id and a size for each, and
-- return what it needs in order to tell whether it has missed anything.
function actions.acknowledge(...)
    local notes = {...}
    for at = 1, #notes, 2 do
        if call('XDEL', inbox_of(worker), notes[at]) == 1 then
            call('HINCRBY', state_of(worker), 'bytes', -(notes[at + 1] + ENTRY_BYTES))
        end
    end
    call('SET', presence_of(worker), 1, 'PX', idle_ms)
    local missed_changes = call('HDEL', state_of(worker), 'missed')
    if call('XLEN', inbox_of(worker)) == 0 then call('DEL', state_of(worker)) end
    report_dead_workers()
    return {now, missed_changes, unpack(actions.check())}
end

local result = actions[action](unpack(ARGV, 5))
-- A replica refuses any write, even this empty one. Without it, a primary that has been demoted
-- could go on saying "no such session" from its old data.
call('DEL', prefix .. 'nothing')
return result
