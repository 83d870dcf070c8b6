SELECT c.oid::int8, c.relname AS name, n.nspname AS schema, c.relkind = 'p' AS is_partitioned,
    coalesce(k.columns, '{}') AS key, coalesce(NOT k.indimmediate, false) AS is_key_deferrable,
    row_security_active(c.oid) AS hides_rows,
    coalesce(has_any_column_privilege(c.oid, 'SELECT'), false) AS is_readable,
    pg_has_role(c.relowner, 'USAGE') AS is_owned,
    (SELECT coalesce(json_agg(leaf ORDER BY oid), '[]') FROM (
        SELECT l.oid::int8, l.oid::regclass::text AS name, l.relfilenode::int8 AS file, l.xmin::text AS version,
            coalesce(pg_relation_filenode(l.oid) = l.relfilenode, false) AS is_file_current,
            l.relpersistence = 'p' AND l.relkind = 'r' AS is_logged,
            l.relreplident IN ('d', 'f') OR EXISTS (
                SELECT FROM pg_index i WHERE i.indrelid = l.oid AND i.indisreplident AND ARRAY(
                    SELECT attname FROM pg_attribute
                    WHERE attrelid = l.oid AND attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
                ) @> ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (k.columns))
            ) AS logs_key,
            (SELECT i.xmin::text FROM pg_inherits i, pg_type t
                WHERE i.inhrelid = l.oid AND t.oid = l.reltype AND NOT t.xmin = i.xmin LIMIT 1) AS attached_by
        FROM pg_class l WHERE l.oid = ANY (tree.oids) AND l.relkind <> 'p'
    ) leaf) AS leaves,
    (SELECT coalesce(json_agg(attribute ORDER BY number), '[]') FROM (
        SELECT a.attnum AS number, a.attname AS name, a.attndims AS dimensions, a.xmin::text AS version,
            json_build_object('oid', a.atttypid::int8, 'modifier', a.atttypmod) AS type_id,
            a.attisdropped AS is_dropped, a.attgenerated <> '' AS is_generated,
            a.atthasdef OR a.attnotnull AS is_filled,
            (SELECT array_to_string(m.attmissingval, '') FROM pg_attribute m
                WHERE m.attrelid = ANY (tree.oids) AND m.attname = a.attname AND m.atthasmissing LIMIT 1) AS missing_value
        FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0
    ) attribute) AS attributes,
    (SELECT coalesce(json_object_agg(part, mark), '{}') FROM (
        SELECT 'its place in the publication' AS part, r.oid::text AS mark
        FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
        WHERE r.prrelid = c.oid AND p.pubname = $publication
        UNION
        SELECT 'the attachment of partition ' || inhrelid, xmin::text FROM pg_inherits WHERE inhrelid = ANY (tree.oids) AND inhparent = ANY (tree.oids)
        UNION
        SELECT 'label ' || e.oid || ' of an enum', e.enumlabel::text
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid JOIN pg_enum e ON e.enumtypid IN (t.oid, t.typelem, t.typbasetype)
        WHERE a.attrelid = c.oid
    ) marked) AS marks
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN LATERAL (
    SELECT (indkey::int2[])[0:indnkeyatts - 1] AS columns, indimmediate
    FROM pg_index WHERE indrelid = c.oid AND indisprimary
) k ON true
CROSS JOIN LATERAL (
    WITH RECURSIVE below (oid) AS (
        SELECT c.oid
        UNION ALL
        SELECT i.inhrelid FROM pg_inherits i JOIN below ON i.inhparent = below.oid WHERE c.relkind = 'p'
    )
    SELECT array_agg(oid) AS oids FROM below
) tree
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
