// Reading NAME=VALUE parameters, and reporting mistakes with their line.

#include "ngx_http_spile.h"

// nginx's timers take a signed 32-bit number of milliseconds on some platforms.
#define MAX_TIME_MS (24 * 24 * 60 * 60 * 1000)

ngx_http_spile_source_t
ngx_http_spile_here(ngx_conf_t *cf)
{
    return (ngx_http_spile_source_t){cf->conf_file->file.name.data, cf->conf_file->line};
}

// Logs as ngx_conf_log_error does, and returns NGX_ERROR.
ngx_int_t
ngx_http_spile_mistake(ngx_log_t *log, ngx_http_spile_source_t source, const char *format, ...)
{
    u_char text[NGX_MAX_CONF_ERRSTR];
    va_list arguments;

    va_start(arguments, format);
    u_char *end = ngx_vslprintf(text, text + sizeof text, format, arguments);
    va_end(arguments);
    ngx_log_error(NGX_LOG_EMERG, log, 0, "%*s in %s:%ui", (size_t) (end - text), text, source.file,
                  source.line);
    return NGX_ERROR;
}

ngx_int_t
ngx_http_spile_append(ngx_array_t *pointers, void *pointer)
{
    void **place = ngx_array_push(pointers);

    if (place == NULL) {
        return NGX_ERROR;
    }
    *place = pointer;
    return NGX_OK;
}

static ngx_int_t
refuse_value(ngx_conf_t *cf, ngx_http_spile_parameter_t *parameter, const char *format, ...)
{
    u_char wanted[128];
    va_list arguments;

    va_start(arguments, format);
    u_char *end = ngx_vslprintf(wanted, wanted + sizeof wanted, format, arguments);
    va_end(arguments);
    ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "%s= must be %*s, not \"%V\"", parameter->name,
                       (size_t) (end - wanted), wanted, &parameter->value);
    return NGX_ERROR;
}

static ngx_int_t
refuse_name(ngx_conf_t *cf, ngx_str_t name, ngx_http_spile_parameter_t *parameters)
{
    u_char names[256], *end = names;

    for (ngx_http_spile_parameter_t *each = parameters; each->name != NULL; each++) {
        end = ngx_slprintf(end, names + sizeof names, " %s=", each->name);
    }
    ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "unknown parameter \"%V\": %V takes%*s", &name,
                       (ngx_str_t *) cf->args->elts, (size_t) (end - names), names);
    return NGX_ERROR;
}

// Fills in the values of `parameters` from the directive's arguments, starting at `first`.
ngx_int_t
ngx_http_spile_read_parameters(ngx_conf_t *cf, ngx_uint_t first,
                               ngx_http_spile_parameter_t *parameters)
{
    ngx_str_t *arguments = cf->args->elts;

    for (ngx_uint_t i = first; i < cf->args->nelts; i++) {
        // Stopping at a colon too keeps the password of a stray URL out of the log.
        ngx_str_t name = {strcspn((char *) arguments[i].data, "=:"), arguments[i].data};
        ngx_http_spile_parameter_t *parameter = parameters;

        while (parameter->name != NULL && !ngx_http_spile_is(name, parameter->name)) {
            parameter++;
        }
        if (parameter->name == NULL) {
            return refuse_name(cf, name, parameters);
        }
        if (parameter->value.data != NULL) {
            ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "%V= is given twice", &name);
            return NGX_ERROR;
        }
        if (name.data[name.len] != '=' || arguments[i].len == name.len + 1) {
            ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "%V needs a value: write %V=VALUE", &name,
                               &name);
            return NGX_ERROR;
        }
        parameter->value = (ngx_str_t){arguments[i].len - name.len - 1, name.data + name.len + 1};
    }
    return NGX_OK;
}

ngx_int_t
ngx_http_spile_read_number(ngx_conf_t *cf, ngx_http_spile_parameter_t *parameter, ngx_int_t least,
                           ngx_int_t most, ngx_int_t *number)
{
    if (parameter->value.data == NULL) {
        return NGX_OK;
    }
    *number = ngx_atoi(parameter->value.data, parameter->value.len);
    if (*number == NGX_ERROR || *number < least || *number > most) {
        return refuse_value(cf, parameter, "a whole number from %i to %i", least, most);
    }
    return NGX_OK;
}

ngx_int_t
ngx_http_spile_read_time(ngx_conf_t *cf, ngx_http_spile_parameter_t *parameter, ngx_int_t least_ms,
                         uint64_t *ns)
{
    if (parameter->value.data == NULL) {
        return NGX_OK;
    }
    ngx_int_t ms = ngx_parse_time(&parameter->value, 0);
    if (ms == NGX_ERROR || ms < least_ms || ms > MAX_TIME_MS) {
        return refuse_value(cf, parameter, "a time such as 500ms or 2s, from %ims to 24d",
                            least_ms);
    }
    *ns = (uint64_t) ms * NGX_HTTP_SPILE_NS_PER_MS;
    return NGX_OK;
}

ngx_int_t
ngx_http_spile_read_choice(ngx_conf_t *cf, ngx_http_spile_parameter_t *parameter,
                           const ngx_conf_enum_t *choices, uint32_t *choice)
{
    u_char names[128], *end = names;

    if (parameter->value.data == NULL) {
        return NGX_OK;
    }
    for (const ngx_conf_enum_t *each = choices; each->name.len != 0; each++) {
        if (ngx_strcasecmp(each->name.data, parameter->value.data) == 0) {
            *choice = each->value;
            return NGX_OK;
        }
        end =
            ngx_slprintf(end, names + sizeof names, each == choices ? "%V" : " or %V", &each->name);
    }
    return refuse_value(cf, parameter, "%*s", (size_t) (end - names), names);
}

ngx_int_t
ngx_http_spile_read_variable(ngx_conf_t *cf, ngx_http_spile_parameter_t *parameter,
                             ngx_http_complex_value_t **value)
{
    if (parameter->value.data == NULL) {
        return NGX_OK;
    }
    *value = ngx_palloc(cf->pool, sizeof **value);
    if (*value == NULL) {
        return NGX_ERROR;
    }
    ngx_http_compile_complex_value_t source = {
        .cf = cf,
        .value = &parameter->value,
        .complex_value = *value,
    };
    return ngx_http_compile_complex_value(&source);
}

ngx_int_t
ngx_http_spile_read_cost(ngx_conf_t *cf, ngx_http_spile_parameter_t *parameter,
                         ngx_http_spile_cost_t *cost)
{
    cost->constant = NGX_CONF_UNSET;
    if (ngx_http_script_variables_count(&parameter->value) > 0) {
        return ngx_http_spile_read_variable(cf, parameter, &cost->variable);
    }
    return ngx_http_spile_read_number(cf, parameter, 0, UINT32_MAX, &cost->constant);
}
