-- For each other table, the sum of its rows' CRC-32s.
CREATE TABLE seals (name TEXT PRIMARY KEY, total INTEGER NOT NULL) STRICT;
ALTER TABLE store ADD COLUMN commits INTEGER NOT NULL DEFAULT 0;
