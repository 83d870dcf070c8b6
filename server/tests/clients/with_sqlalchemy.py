import os
from decimal import Decimal

import sqlalchemy as sa
from pydoris.doris_client import DorisClient

assert DorisClient("127.0.0.1", os.environ["HTTP_PORT"], "u", "pw").write("d", "items", "1,one,2.50,\\N,1\n")

mysql, postgres = (f"u:pw@127.0.0.1:{os.environ[port]}/d" for port in ("MYSQL_TCP_PORT", "PGPORT"))
for number, url in enumerate([f"doris://{mysql}", f"mysql+pymysql://{mysql}", f"postgresql+psycopg://{postgres}"], 2):
    engine = sa.create_engine(url)
    inspector = sa.inspect(engine)
    assert "d" in inspector.get_schema_names(), url
    assert (inspector.get_table_names(), inspector.get_view_names()) == (["items"], ["cheap"]), url
    assert inspector.has_table("items") and not inspector.has_table("absent"), url
    items = sa.Table("items", sa.MetaData(), autoload_with=engine)
    assert [column.name for column in items.columns] == ["id", "name", "price", "at", "ok"], url
    assert (items.c.id.nullable, items.c.name.nullable) == (False, True), url
    assert isinstance(items.c.id.type, sa.Integer) and isinstance(items.c.price.type, sa.Numeric), url
    with engine.begin() as connection:
        connection.execute(items.insert(), [{"id": number, "name": "it's", "price": Decimal("1.25")}])
    with engine.connect() as connection:
        total = connection.scalar(sa.select(sa.func.sum(items.c.price)).where(items.c.id <= number))
        assert total == Decimal("1.25") * (number + 1), url
