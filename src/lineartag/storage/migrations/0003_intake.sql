create table feeds (
    key bigint generated always as identity primary key,
    hash bytea not null unique,
    url text not null,
    interval_seconds double precision not null,
    title text not null default '',
    format text not null default ''
);

-- The crawler's queue and memory: a row for each page, document, feed and sitemap that it has been given.
create table crawls (
    key bigint generated always as identity primary key,
    hash bytea not null,
    url text not null, -- Or the name of a document.
    given_url text not null default '', -- As it was submitted, which is how an imported item may have it.
    is_feed boolean not null default false,
    feed_key bigint references feeds on delete set null,
    parent_key bigint references crawls on delete cascade, -- The index that lists this sitemap.
    depth integer not null default 0,
    upload bytea, -- Until it is read.
    listing bytea,
    is_own_listing boolean not null default false,
    stamp text not null default '', -- Changes when the feed's entry does.

    -- Each request is a turn of its own host, so a redirect goes back into the queue.
    host text not null, -- Of the next request. Empty if there is nothing to fetch.
    redirects text[] not null default '{}',
    is_temporary boolean not null default false, -- Whether any of those redirects is.
    priority integer not null,
    ready boolean not null default true,
    due_time timestamptz, -- When it becomes ready. While it is claimed, the end of the lease.
    claim uuid,
    attempts integer not null default 0,

    state text not null default 'queued' check (state in ('queued', 'retrying', 'done', 'failed', 'refused', 'gone')),
    reason text not null default '', -- Of the last failure.
    remark text not null default '', -- On the last success.
    fetch_time timestamptz,
    change_time timestamptz not null default now(),
    source_url text not null default '', -- Whose validators these are.
    etag text not null default '',
    last_modified text not null default '',
    is_abridged boolean not null default false, -- The item has only what the feed says.
    item_key integer references pages on delete set null,
    -- The row outlives a deleted item, so that its feed does not bring it back.
    was_stored boolean not null default false
);
create unique index crawls_of_pages on crawls (hash) where not is_feed;
create unique index crawls_of_feeds on crawls (feed_key, hash) where is_feed;
create index ready_crawls on crawls (host, priority desc, key) where ready;
create index due_crawls on crawls (due_time) where due_time is not null;
create index crawls_by_feed on crawls (feed_key) where feed_key is not null;
create index crawls_by_parent on crawls (parent_key) where parent_key is not null;
create index crawls_by_item on crawls (item_key) where item_key is not null;

-- All crawlers together have one request open to a host at a time.
create table crawl_hosts (
    host text primary key,
    ready_time timestamptz not null,
    claim uuid
);

create table crawled_items (
    item_key integer primary key references pages on delete cascade,
    source_url text not null,
    added_urls text[] not null,
    -- Digests of what the crawler wrote. A field that differs now is someone else's, and is left alone.
    written jsonb not null,
    signature bytea not null,
    bands bigint[] not null,
    is_gone boolean not null default false,
    -- Hidden by the crawler and by nobody else, so it is shown again if it returns.
    is_hidden_as_gone boolean not null default false
);
create index crawled_items_by_band on crawled_items using gin (bands) with (fastupdate = off);
