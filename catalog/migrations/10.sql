-- Each time that a coordinator took over the log in the bucket. `id` is random, so that no two such commits are alike.
CREATE TABLE terms (first_commit INTEGER PRIMARY KEY, id TEXT NOT NULL, holder TEXT NOT NULL, has_resigned INTEGER NOT NULL) STRICT;
