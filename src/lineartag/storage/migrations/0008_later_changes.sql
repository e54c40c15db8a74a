-- The rating scale. It is null until a service or an explicit setting supplies it.
alter table site add rating_min double precision, add rating_max double precision;

-- One row, which counts writes of interests. It is separate from `site`, whose row is the catalogue's lock.
create table interest_changes (count bigint not null default 0);
create unique index interest_changes_has_one_row on interest_changes ((true));
insert into interest_changes default values;

-- A merged id keeps a row without data, which names the account. The account is never an alias, and may have no row.
alter table users add alias_of text;
create index users_by_account on users (alias_of) where alias_of is not null;

-- Tombstones, which stop imports and restores from bringing back erased users. `digest` is the SHA-256 of the id.
create table erasures (
    digest bytea primary key,
    time timestamptz not null
);

-- Tombstones, which stop imports from bringing back deleted items.
create table deleted_items (
    id text primary key,
    time timestamptz not null
);

-- Feedback that was written while its item was being deleted.
delete from feedback where item_key in (select key from items where id is null);

-- Whether a file set or confirmed the value last. An imported rating without a time replaces only such a value.
alter table feedback add is_imported boolean not null default false;

-- The fields of an item, a dictionary tag or a user as they stood before the API first changed them, updated by imports.
create table import_baselines (
    subject text not null check (subject in ('item', 'tag', 'user')),
    key bigint not null,
    fields jsonb not null,
    primary key (subject, key)
);

create table imports (
    key integer generated always as identity primary key,
    fingerprint bytea not null, -- Of the file's rows and its modification time.
    first_time timestamptz not null, -- When a file with this fingerprint was first imported.
    progress_time timestamptz not null,
    overwrite boolean not null,
    include_erased boolean not null,
    -- For events with neither an id nor a time: the prefix of their occurrences, a sample of their hashes, their number.
    origin text not null,
    event_sample bigint[] not null,
    event_count bigint not null,
    report jsonb not null default '{}'
);

-- The batches that have yet to be applied. Each is deleted by the transaction that applies it.
create table import_batches (
    import_key integer not null references imports,
    position integer not null,
    payload bytea not null,
    primary key (import_key, position)
);
