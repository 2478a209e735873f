package spile

// #include <spile.h>
import "C"

import (
	"encoding/binary"
	"net/http"
	"net/url"
	"strings"
)

// A Request is what a policy can know of an HTTP request. An empty field is an absent one.
type Request struct {
	Method string
	// Path is the request target as the client sent it, with its query.
	Path string
	// Peer is the other end of the connection, with or without a port.
	Peer string
	// Host is the host that the server routes by. If it is empty, Header's is used.
	Host string
	// Header may have its names in any letter case.
	Header http.Header
	// User is who the server has authenticated.
	User string
	// Plan is the client's. One that a rule does not list gets the rule's own limit.
	Plan string
	// Cost replaces that of the route or the default, if it is not 0 or HasCost is set.
	Cost    int
	HasCost bool
}

// RequestOf describes r for [Policy.Decide], which leaves User, Plan and Cost to be set. The path is
// the one that the client sent, even behind [http.StripPrefix].
func RequestOf(r *http.Request) (request Request) {
	request.describe(r)
	return request
}

func (request *Request) describe(r *http.Request) {
	request.Method, request.Path, request.Peer = r.Method, targetOf(r), r.RemoteAddr
	request.Host, request.Header = r.Host, r.Header
}

func targetOf(r *http.Request) string {
	if strings.HasPrefix(r.RequestURI, "/") {
		return r.RequestURI
	}
	// A target in any other form, such as "http:/login", is read as net/http reads it.
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return sent.RequestURI()
	}
	// A request that no server read has only its URL.
	return r.URL.RequestURI()
}

// needs are the parts of a request that one version of a policy reads.
type needs struct {
	version          C.uint32_t
	user, plan, host bool
	// headers has canonical names, as a server's requests do.
	headers []string
}

// everything suits every version, and leaves the choice of headers to the core.
var everything = &needs{user: true, plan: true, host: true}

func (p *Policy) readNeeds() error {
	var read C.spile_needs
	if err := p.limiter.gate.do(func() error { return errorOf(C.spile_policy_needs(p.handle, &read)) }); err != nil {
		return err
	}
	current := &needs{version: read.version, user: bool(read.user), plan: bool(read.plan)}
	for i := range read.header_count {
		name := http.CanonicalHeaderKey(C.GoString(&read.headers[i][0]))
		current.headers = append(current.headers, name)
		current.host = current.host || name == "Host"
	}
	p.needs.Store(current)
	return nil
}

// pack writes a request over buffer, in the packed form of spile_request.
func pack(buffer []byte, request *Request, needs *needs) []byte {
	// The query stays in the path. The room is for the host and a few headers.
	fields := append(make([]string, 0, 14), request.Method, request.Path, "", request.Peer, request.User, request.Plan)
	if needs.host && request.Host != "" {
		fields = append(fields, "Host", request.Host)
	}
	if needs == everything {
		for name, values := range request.Header {
			fields = appendHeader(fields, name, values)
		}
	}
	for _, name := range needs.headers {
		fields = appendHeader(fields, name, request.Header[name])
	}

	var flags uint32
	if request.HasCost {
		flags = C.SPILE_REQUEST_HAS_COST
	}
	order := binary.NativeEndian
	buffer = order.AppendUint64(buffer[:0], uint64(request.Cost))
	buffer = order.AppendUint32(buffer, flags)
	buffer = order.AppendUint32(buffer, uint32(needs.version))
	buffer = order.AppendUint32(buffer, uint32(len(fields)))
	for _, field := range fields {
		buffer = order.AppendUint32(buffer, uint32(len(field)))
	}
	for _, field := range fields {
		if field != "" {
			buffer = append(buffer, field...)
		}
	}
	return buffer
}

func appendHeader(fields []string, name string, values []string) []string {
	for _, value := range values {
		fields = append(fields, name, value)
	}
	return fields
}
