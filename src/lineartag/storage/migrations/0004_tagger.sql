-- The tagger retrains by these counts: of changes to what it learns from, and of new or rewritten pages.
alter table site add lessons bigint not null default 0, add page_changes bigint not null default 0;
update site set page_changes = (select count(*) from pages);

-- One row. A writer that needs the catalogue's lock too takes that first.
create table tagger (
    -- Grows when the tags that may be given change, so that an answer from before is known to be stale.
    edition bigint not null default 0,
    -- What the dictionary was last brought up to date with.
    curated bigint[] not null default '{}',
    -- The key from which the taggers look for pages to read again, or null when there are none.
    sweep_from integer,
    training_requests bigint not null default 0,
    failure text not null default '',
    failure_time timestamptz,
    topics_wanted integer,
    topics_failure text not null default ''
);
create unique index tagger_has_one_row on tagger ((true));
insert into tagger default values;

-- Whose categories the page's tags are. Without one, they are all that fit.
alter table pages add publisher text not null default '';

-- The matcher's own terms, since Postgres's parser loses "C++" and "The Who". Null if they pass a tsvector's limit.
create table page_terms (
    item_key integer primary key references pages on delete cascade,
    digest text not null,
    format integer not null,
    terms tsvector
);
create index pages_by_term on page_terms using gin (terms);

-- What the tagger made of each page, near misses too.
create table findings (
    item_key integer not null references pages on delete cascade,
    tag_key integer not null,
    confidence double precision not null,
    origin text not null check (origin in ('model', 'phrase', 'topic')),
    words text[] not null,
    primary key (item_key, tag_key)
);
create index findings_by_doubt on findings (abs(confidence - 0.5)) where origin <> 'topic';

create table tag_verdicts (
    step bigint generated always as identity primary key,
    item_key integer not null references pages on delete cascade,
    tag_key integer not null references tags,
    confirmed boolean not null,
    -- The relevance that the page's writer gave the tag, or 0. It holds again if the verdict is withdrawn.
    written real not null
);
create index verdicts_by_page on tag_verdicts (item_key);

-- Where tags have been merged, the latest verdict on any of them holds.
create view verdicts as
select item_key, meaning as tag_key, (array_agg(confirmed order by step desc))[1] as confirmed,
    max(written) as written, max(step) as step
from tag_verdicts join tags on key = tag_key where meaning is not null group by item_key, meaning;

create table topic_models (
    key integer generated always as identity primary key,
    arrays bytea not null -- An .npz file.
);

create table topics (
    key integer generated always as identity primary key,
    model_key integer not null references topic_models,
    position integer not null,
    words text[] not null,
    page_share double precision not null,
    example_keys integer[] not null,
    tag_key integer references tags
);

alter table tags add excluded boolean not null default false;

-- Each tag or interest that the tagger has counted, and what the counts alone would make of it.
create table dictionary_counts (
    normal_name text primary key,
    name text not null,
    tag_key integer,
    pages integer not null,
    users integer not null,
    status text not null check (status in ('kept', 'too_rare', 'too_common', 'over_limit'))
);

create view dictionary as
with marked as (
    select *, key in (select meaning from tags where in_dictionary and meaning is not null) as listed,
        key in (select meaning from topics join tags on tags.key = tag_key where meaning is not null) as topical
    from tags where meaning = key
)
select key as tag_key, marked.name, marked.normal_name, listed, topical,
    coalesce(pages, 0) as pages, coalesce(users, 0) as users,
    case when excluded then 'excluded' when listed or topical then 'kept' else status end as status
from marked left join dictionary_counts on tag_key = key where listed or topical or excluded or status is not null
union all
select null, name, normal_name, false, false, pages, users, status from dictionary_counts as counted
where tag_key is null and not exists (select from tags where normal_name = counted.normal_name);

-- The kept tags' names and synonyms, as far as they have been applied to the stored pages.
create table applied_phrases (
    tag_key integer primary key,
    phrases text[] not null
);

-- Names that the tagger must leave alone when it merges spellings, lest it undo an operator's work. A tag that was
-- renamed to one may still take in other spellings. A parted name, such as a removed synonym, takes no part at all.
create table settled_names (
    normal_name text primary key,
    parted boolean not null
);

create function settle_name() returns trigger language plpgsql as $$
begin
    insert into settled_names values (coalesce(new.normal_name, old.normal_name), tg_op = 'DELETE')
    on conflict (normal_name) do update set parted = excluded.parted;
    return null;
end
$$;
create trigger settle_removed_synonym after delete on tag_synonyms for each row execute function settle_name();
create trigger settle_new_name after update of name on tags for each row
when (old.meaning = old.key and new.meaning = new.key and old.name <> new.name) execute function settle_name();
