{{ config(materialized='table') }}
select city, sum(amount) as total from {{ ref('orders') }} group by city
