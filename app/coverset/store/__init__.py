"""What Coverset keeps: tables, migrations, queries and the files of jobs."""
