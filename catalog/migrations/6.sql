-- A load that SHOW LOAD lists has one record, in `loads`. These columns are NULL for any other.
ALTER TABLE loads ADD COLUMN job_database INTEGER;
ALTER TABLE loads ADD COLUMN is_insert INTEGER;
CREATE INDEX loads_by_job ON loads (job_database, is_insert) WHERE job_database IS NOT NULL;

-- LOAD LABEL jobs that have not ended.
CREATE TABLE queued_jobs (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;

CREATE TEMP VIEW job_records AS SELECT *, json_object(
    'id', 0,
    'method', iif(is_insert, 'INSERT', 'BROKER_LOAD'),
    'state', CASE WHEN finished_at IS NULL THEN 'Running' WHEN body ->> 'failure' IS NULL THEN 'Finished' ELSE 'Failed' END,
    'label', label,
    'txn', body -> 'txn',
    'database', coalesce((SELECT body ->> 'name' FROM databases WHERE databases.id = database_id), ''),
    'table_names', json_array(),
    'tables', body -> 'tables',
    'user', body -> 'user',
    'user_id', body -> 'user_id',
    'client', '',
    'comment', body -> 'comment',
    'started_at', body -> 'created_at',
    'finished_at', finished_at,
    'counts', body -> 'counts',
    'bytes', 0,
    'files', 0,
    'error', body -> '$.failure.message',
    'error_log', body -> 'error_log',
    'replays', json_array(),
    'job', json_set(
        json_remove(body, '$.failure', '$.counts', '$.tables'),
        '$.failure_kind', body -> '$.failure.kind',
        -- An unfinished job's statement has its storage keys.
        '$.statement', iif(finished_at IS NULL, '', body ->> 'statement')
    )
) AS record FROM jobs;

INSERT INTO queued_jobs SELECT id, json_set(body, '$.record', json(record)) FROM job_records WHERE finished_at IS NULL;

-- The history has its own entries for these, and shows no position below zero.
INSERT INTO loads
SELECT -row_number() OVER (ORDER BY finished_at DESC), 0, label, 0, finished_at, record, database_id, is_insert
FROM job_records WHERE finished_at IS NOT NULL;

DROP VIEW job_records;
DROP TABLE jobs;
DELETE FROM seals WHERE name = 'jobs';
