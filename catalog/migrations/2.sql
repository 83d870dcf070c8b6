CREATE TABLE routines (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;

CREATE TABLE grantees (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
INSERT INTO grantees VALUES
    (1, '{"id": 1, "name": "root", "host": "%", "roles": [3], "grants": []}'),
    (2, '{"id": 2, "name": "admin", "host": "%", "roles": [4], "grants": []}'),
    (3, '{"id": 3, "name": "operator", "roles": [], "grants": [["Global", 768]]}'),
    (4, '{"id": 4, "name": "admin", "roles": [], "grants": [["Global", 512]]}');

UPDATE jobs SET body = json_set(body, '$.user_id', 1);
UPDATE views SET body = json_set(body, '$.definer', 1, '$.shape', json('[]'));
