-- Keys are rows and columns of stored models, so a deleted item and a merged or deleted tag keep an empty row.
alter table items alter id drop not null;

-- The tag that this key stands for: itself, the one that it was merged into, or none once deleted.
alter table tags add meaning integer, alter normal_name drop not null;
update tags set meaning = key;
create index tags_by_revision on tags (revision);

-- A name is a tag's or a synonym, never both. Writers hold the catalogue's lock.
create table tag_synonyms (
    normal_name text primary key,
    name text not null,
    tag_key integer not null references tags
);
create index synonyms_by_tag on tag_synonyms (tag_key);

-- What a merge or deletion of tags overwrote, with 0 for a tag that the item lacked. A model fitted before that revision
-- goes on learning profiles from these rows, so that no other tag's weight moves.
create table former_item_tags (
    item_key integer not null references items,
    tag_key integer not null references tags,
    revision bigint not null,
    relevance real not null,
    primary key (item_key, tag_key, revision)
);

alter table users add visible_only boolean not null default false;
create index users_in_order on users (id collate "C");

-- A user's edits and switch, whole, as they stood before each change.
create table edit_history (
    user_key bigint not null references users on delete cascade,
    step bigint generated always as identity,
    steering jsonb not null,
    primary key (user_key, step)
);

-- By name and not by key: an interest may be stated before any tag has that name.
create table interests (
    user_key bigint not null references users on delete cascade,
    normal_name text not null,
    name text not null,
    position integer not null,
    primary key (user_key, normal_name)
);

create table showings (
    user_key bigint not null references users on delete cascade,
    item_key integer not null,
    list_id text not null,
    time timestamptz not null default now(),
    primary key (user_key, item_key, list_id)
);

-- How many items each model version has shown. Writers share the count between lanes, so as not to queue for one row.
create table showing_counts (
    model_version integer not null,
    lane integer not null,
    count bigint not null,
    primary key (model_version, lane)
);
create index feedback_by_version on feedback (model_version) where model_version is not null;
