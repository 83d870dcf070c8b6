-- What SET GLOBAL has set, as one object.
CREATE TABLE globals (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
