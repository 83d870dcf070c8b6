{{ config(materialized='view') }}
select * from {{ ref('totals') }} order by total desc limit 1
