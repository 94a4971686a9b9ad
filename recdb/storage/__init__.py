"""The schema and all SQL. SQLAlchemy Core builds the statements; `dialects` has the locks and bulk transfer."""
