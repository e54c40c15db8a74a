-- One row. Catalogue writers lock it, so catalogue revisions commit in order and a reader can follow them.
create table site (
    id uuid primary key default gen_random_uuid(),
    catalogue_revision bigint not null default 0,
    -- How many times a page's applied tags, or the dictionary, have changed: the tagger retrains by it.
    label_changes bigint not null default 0,
    served_version integer not null default 0,
    has_sample boolean not null default false
);
create unique index site_has_one_row on site ((true));
insert into site default values;

-- Writers lock the user's row and raise its revision, which orders the user's states in Redis.
create table users (
    key bigint generated always as identity primary key,
    id text not null unique,
    revision bigint not null default 1,
    feedback_revision bigint not null default 0,
    create_time timestamptz not null default now()
);

-- Item and tag keys count up from 0 without gaps: they are the rows and columns of every model's arrays.
create table items (
    key integer primary key,
    id text not null unique,
    title text not null default '',
    summary text not null default '',
    image_url text not null default '',
    language text not null default '',
    publish_time timestamptz,
    expire_time timestamptz,
    attributes jsonb not null default '{}',
    hidden boolean not null default false,
    revision bigint not null,
    create_time timestamptz not null default now()
);
create index items_by_revision on items (revision);

create table item_urls (
    hash bytea primary key, -- A URL can be longer than an index key.
    url text not null,
    item_key integer not null references items on delete cascade,
    position integer not null
);
create index item_urls_by_item on item_urls (item_key);

create table tags (
    key integer primary key,
    name text not null,
    normal_name text not null unique,
    in_dictionary boolean not null default false,
    revision bigint not null
);

create table item_tags (
    item_key integer not null references items on delete cascade,
    tag_key integer not null references tags on delete cascade,
    source text not null check (source in ('applied', 'predicted')),
    relevance real not null check (relevance > 0 and relevance <= 1),
    primary key (item_key, tag_key)
);
create index item_tags_by_tag on item_tags (tag_key);

create table pages (
    item_key integer primary key references items on delete cascade,
    text text not null,
    -- Of the title, text and language: the tagger's answer holds only for what it read.
    digest text not null,
    state text not null default 'pending' check (state in ('pending', 'tagged', 'untagged', 'failed')),
    reason text not null default '',
    tagger_version integer
);
create index pending_pages on pages (item_key) where state = 'pending';

-- No foreign keys: checking them takes longer than the insert, and writers get both keys in the same transaction.
create table feedback (
    user_key bigint not null,
    time timestamptz not null,
    item_key integer not null,
    model_version integer,
    value double precision not null,
    -- A deleted row stays, so that a late duplicate cannot bring it back.
    deleted boolean not null default false,
    kind text not null check (kind in ('rating', 'like', 'dislike', 'view', 'click', 'save')),
    -- Empty for ratings, which replace one another. Other kinds repeat, once for each event id or time.
    occurrence text collate "C" not null,
    event_id text,
    list_id text,
    primary key (user_key, item_key, kind, occurrence)
);
create index feedback_by_item on feedback (item_key);

create table event_ids (
    user_key bigint not null references users on delete cascade,
    event_id text not null,
    primary key (user_key, event_id)
);

-- Kept apart from learned weights, so that no refit touches them.
create table profile_edits (
    user_key bigint not null references users on delete cascade,
    tag_key integer not null references tags on delete cascade,
    action text not null check (action in ('set', 'remove', 'block')),
    weight double precision check (weight between -1 and 1),
    time timestamptz not null default now(),
    primary key (user_key, tag_key),
    check ((action = 'set') = (weight is not null))
);

-- Commits with the write that it announces, and is deleted once Redis has the news.
create table outbox (
    id bigint generated always as identity primary key,
    topic text not null,
    keys bigint[] not null,
    create_time timestamptz not null default clock_timestamp()
);

create table jobs (
    id text primary key,
    kind text not null,
    arguments jsonb not null,
    state text not null default 'queued' check (state in ('queued', 'running', 'succeeded', 'failed')),
    attempts integer not null default 0,
    -- An unfinished job is sent to Celery whenever this has passed.
    lease_end timestamptz not null default now(),
    progress jsonb,
    result jsonb,
    error text,
    create_time timestamptz not null default now()
);
create index unfinished_jobs on jobs (lease_end) where state in ('queued', 'running');

create table model_versions (
    version integer not null,
    purpose text not null check (purpose in ('recommender', 'tagger')),
    details jsonb not null,
    create_time timestamptz not null default now(),
    primary key (purpose, version)
);

-- Each array is an .npy file in pieces.
create table model_chunks (
    purpose text not null,
    version integer not null,
    array_name text not null,
    position integer not null,
    bytes bytea not null,
    primary key (purpose, version, array_name, position),
    foreign key (purpose, version) references model_versions (purpose, version) on delete cascade
);
alter table model_chunks alter bytes set storage external;
