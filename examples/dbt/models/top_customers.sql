{{ config(materialized='view') }}

select name, spent from {{ ref('customer_totals') }} order by spent desc limit 10
