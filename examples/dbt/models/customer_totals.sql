{{ config(
    materialized='stream_table',
    schedule='1m',
    indexes=[{'columns': ['customer_id'], 'unique': true}]
) }}

select c.id as customer_id, c.name, count(*) as orders, sum(o.amount) as spent
from {{ ref('paid_orders') }} o
join {{ source('app', 'customers') }} c on c.id = o.customer_id
group by c.id, c.name
