-- Nothing here lets its reader make a call. Revoking a key deletes its row.
create table keys (
    id text primary key,
    name text not null,
    scope text not null check (scope in ('read', 'write', 'admin')),
    digest bytea not null,
    public_key bytea not null,  -- Verifies the tokens that the key signs.
    rate_limit integer not null,
    create_time timestamptz not null default now(),
    expire_time timestamptz
);
