import os

import pymysql
from pymysql.constants import CLIENT


def connect(**more: object) -> pymysql.Connection:
    return pymysql.connect(host="127.0.0.1", port=int(os.environ["MYSQL_TCP_PORT"]), user="u", password="pw", **more)


cursor = connect(database="internal.d", client_flag=CLIENT.MULTI_STATEMENTS).cursor()
cursor.execute("INSERT INTO items (id) VALUES (1), (2); SET sql_select_limit = 1; SELECT id FROM items ORDER BY id")
assert cursor.rowcount == 2 and cursor.nextset() and cursor.nextset() and cursor.fetchall() == ((1,),)
cursor.execute("SET sql_select_limit = DEFAULT")

for statement, code in {
    "SELECT * FROM absent": 1146,
    "SELECT absent FROM items": 1054,
    "USE absent": 1049,
    "SELEC 1": 1064,
    "CREATE DATABASE d": 1007,
    "CREATE TABLE items (k INT)": 1050,
    "SHOW ROLES": 1227,
    "SET query_timeout = 1; SELECT sum(number) FROM numbers('number' = '1000000000000000')": 3024,
}.items():
    try:
        cursor.execute(statement)
        cursor.nextset()
        raise AssertionError(statement)
    except pymysql.Error as error:
        assert error.args[0] == code, (statement, error)

# What Connector/J, DBeaver, Superset and Redpanda Connect send when they connect.
variables = """session.auto_increment_increment character_set_client character_set_connection character_set_results
    character_set_server collation_server collation_connection init_connect interactive_timeout license
    lower_case_table_names max_allowed_packet net_write_timeout performance_schema query_cache_size query_cache_type
    sql_mode system_time_zone time_zone transaction_isolation wait_timeout net_buffer_length GLOBAL.tx_isolation"""
cursor = connect(database="information_schema").cursor()
listings = "ENGINES,CHARSET,COLLATION,PRIVILEGES,GRANTS FOR 'u'@'%',FULL PROCESSLIST,GLOBAL STATUS,CATALOGS,FRONTENDS"
for statement in [
    "/* driver */ SELECT " + ", ".join(f"@@{name} AS v{n}" for n, name in enumerate(variables.split())),
    *(f"SHOW {listing}" for listing in listings.split(",")),
    "SHOW GLOBAL VARIABLES LIKE 'version_comment'",
    "SHOW TABLE STATUS FROM d",
    "SHOW FULL TABLES FROM d",
    "SELECT * FROM information_schema.TABLES WHERE TABLE_CATALOG = 'internal'",
    "SELECT * FROM mysql.user",
    "SELECT * FROM schemata WHERE schema_name = 'd'",
]:
    assert cursor.execute(statement) > 0, statement
for statement in ["SET character_set_results = NULL", "SHOW PLUGINS", "SET SESSION TRANSACTION READ WRITE"]:
    assert cursor.execute(statement) == 0, statement
