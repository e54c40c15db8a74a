-- What a job's worker offers to the others. It can do without these rows, so they are neither logged nor backed up.
create unlogged table work_pieces (
    job_id text not null,
    work_id text not null,
    piece integer not null,
    kind text not null,
    bundles json not null, -- Of the inputs, by their names.
    lease_end timestamptz not null default now(),
    is_done boolean not null default false,
    primary key (work_id, piece)
);

create unlogged table work_chunks (
    job_id text not null,
    bundle text not null,
    array_name text not null,
    position integer not null,
    bytes bytea not null,
    primary key (bundle, array_name, position)
);
alter table work_chunks alter bytes set storage external;
