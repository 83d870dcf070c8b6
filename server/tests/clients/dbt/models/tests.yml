models:
  - name: latest
    columns:
      - name: id
        data_tests: [unique, not_null]
      # dbt-doris leaves out the columns that are not listed.
      - name: amount
