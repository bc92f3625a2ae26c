{{ config(materialized='stream_table', schedule='1m', frozen_where='day < current_date - 30') }}

select placed_on as day, sum(amount) as revenue
from {{ ref('paid_orders') }}
group by placed_on
