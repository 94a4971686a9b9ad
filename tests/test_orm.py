"""The SQLAlchemy mappings, on an application's own engine."""

import pytest
from sqlalchemy import Text, cast, create_engine, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from recdb import orm
from tests.conftest import only_sqlite
from tests.helpers import get_ids


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture
def session(films, store):
    url = store.address.replace("://", "+psycopg://", 1) if store.is_postgres else f"sqlite:///{store.address}"
    engine = create_engine(url)
    with Session(engine) as session:
        yield session
    engine.dispose()


def test_mappings_join_to_an_application_model(films, session):
    Base.metadata.create_all(session.connection())
    session.add_all(Product(id=number) for number in range(200))
    query = select(Product.id).join(orm.Recommendation, orm.Recommendation.item_id == cast(Product.id, Text))
    product_ids = session.scalars(query.where(orm.Recommendation.user_id == "42").order_by(orm.Recommendation.rank))
    assert list(map(str, product_ids)) == get_ids(films.recommend(42, 20))
    assert session.get(orm.Item, "1").title == films.titles([1])["1"]


def test_every_mapping_has_the_columns_of_its_relation(session, store):
    for mapper in orm.Item.registry.mappers:
        relation = "recdb." * store.is_postgres + mapper.class_.__tablename__
        assert set(session.execute(text(f"SELECT * FROM {relation} LIMIT 0")).keys()) == set(mapper.columns.keys())
        session.scalars(select(mapper.class_).limit(1)).all()


@only_sqlite
def test_schema_can_be_an_attached_file(films, store):
    engine = create_engine("sqlite://", execution_options={"schema_translate_map": {"recdb": "lists"}})
    with Session(engine) as session:
        session.execute(text("CREATE TABLE items (id integer)"))
        session.execute(text("ATTACH :path AS lists"), {"path": store.address})
        assert len(session.scalars(select(orm.Item)).all()) == 120
    engine.dispose()
