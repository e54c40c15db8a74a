alter table jobs
    drop constraint jobs_state_check,
    add constraint jobs_state_check check (state in ('queued', 'running', 'succeeded', 'failed', 'cancelled')),
    -- The fencing token of the attempt that may write. It is unique so that changing it conflicts with FOR KEY SHARE.
    add lease_token uuid unique,
    -- The job has committed its effect, and can no longer be cancelled.
    add is_committed boolean not null default false,
    add cancel_time timestamptz,
    -- The job is cancelled, and Celery's result backend does not have that state yet.
    add is_unreported boolean not null default false;
create index unreported_jobs on jobs (id) where is_unreported;

-- Subtasks belong to one attempt of their job.
truncate work_pieces, work_chunks;
alter table work_pieces add lease_token uuid not null;
alter table work_chunks drop job_id, add lease_token uuid not null;

-- The publishing gate's history. It outlives the arrays of the versions.
create table refits (
    id bigint generated always as identity primary key,
    outcome text not null check (outcome in ('published', 'rejected', 'republished')),
    version integer,
    details jsonb not null,
    rejection_reason text,
    -- Earlier rows are not references for later refits.
    is_baseline boolean not null default false,
    -- Refits of this version's model are not compared with popularity.
    is_popularity_exempt boolean not null default false,
    create_time timestamptz not null default now()
);

-- The served version becomes the baseline. A model other than the default was the operator's choice.
insert into refits (outcome, version, details, is_baseline, is_popularity_exempt, create_time)
select 'published', version, details, true, details ->> 'model' is distinct from 'pooled', create_time
from model_versions where purpose = 'recommender' order by version;
insert into refits (outcome, version, details, is_baseline, is_popularity_exempt)
select 'republished', version, details, true, is_popularity_exempt
from refits where version = (select served_version from site) and version < (select max(version) from refits);
