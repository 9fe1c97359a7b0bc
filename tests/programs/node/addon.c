// A native add-on: `burnAndCall(ms, function)` uses that much CPU time and then calls back.
#include "../burn.h"

// The few parts of Node-API that it needs, since not every Node.js comes with its headers.
typedef void *env, *value;
int napi_get_cb_info(env, void *call, size_t *count, value *arguments, value *self, void **data);
int napi_get_value_double(env, value, double *);
int napi_call_function(env, value self, value function, size_t count, value *arguments, value *result);
int napi_create_function(env, const char *name, size_t length, value (*)(env, void *), void *data, value *);
int napi_set_named_property(env, value object, const char *name, value);

static FRAME void in_addon(double ms) { burn(ms); }

static FRAME value burn_and_call(env node, void *call) {
    size_t count = 2;
    value arguments[2], self, result;
    double ms;
    MUST(!napi_get_cb_info(node, call, &count, arguments, &self, NULL));
    MUST(!napi_get_value_double(node, arguments[0], &ms));
    in_addon(ms);
    MUST(!napi_call_function(node, self, arguments[1], 0, NULL, &result));
    return result;
}

value napi_register_module_v1(env node, value exports) {
    value function;
    MUST(!napi_create_function(node, NULL, 0, burn_and_call, NULL, &function));
    MUST(!napi_set_named_property(node, exports, "burnAndCall", function));
    return exports;
}
