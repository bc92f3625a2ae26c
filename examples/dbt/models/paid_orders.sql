{{ config(materialized='view') }}

select id, customer_id, placed_on, amount
from {{ source('app', 'orders') }}
where status = 'paid'
