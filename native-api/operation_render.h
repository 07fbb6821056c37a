/* Orders, as this API's operations and their events. */
#pragma once

#include "engine/order/record.h"

json_t *render_operation(const struct order_record *order);
/* All that it has had so far, as an array. A later call gives the same sequence numbers to the same events. */
json_t *render_operation_events(const struct order_record *order);
