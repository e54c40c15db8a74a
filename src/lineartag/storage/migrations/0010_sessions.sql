-- A browser session is a key with a parent: the admin key that signed the sign-in link. It is revoked with its parent.
alter table keys add column parent_id text references keys on delete cascade;

-- Sign-in links used to be independent admin keys with a lifetime of 7 days.
delete from keys where name = 'sign-in link' and scope = 'admin' and expire_time < create_time + interval '8 days';
