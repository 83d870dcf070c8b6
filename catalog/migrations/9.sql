-- What CREATE JOB makes, and the jobs that refresh materialized views.
CREATE TABLE created_jobs (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
