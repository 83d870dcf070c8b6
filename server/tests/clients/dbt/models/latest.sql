{{ config(materialized='incremental', unique_key=['id'], distributed_by=['id']) }}
select id, amount from {{ ref('orders') }}
