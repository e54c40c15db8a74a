-- The log's ids of the write, with spaces between them.
alter table outbox add trace text not null default '';

-- Work that keeps failing. Announcing the key under its topic replays it.
create table set_aside (
    topic text not null,
    key bigint not null,
    reason text not null,
    ends_process boolean not null,
    create_time timestamptz not null default now(),
    primary key (topic, key)
);

-- The Postgres backend that last renewed the lease. If it has gone and no other has renewed, so has the worker.
alter table jobs add holder integer, add renew_time timestamptz;
-- The attempts that ended through no fault of the job.
alter table jobs add forgiven integer not null default 0;

-- One row. The trainer advances it after writes, and copies it to Redis. If Redis is ahead, Postgres has been restored.
create table history_mark (
    number bigint not null default 0,
    stamp text not null default ''
);
create unique index history_mark_has_one_row on history_mark ((true));
insert into history_mark default values;
