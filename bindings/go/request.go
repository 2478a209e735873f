package spile

// #include <spile.h>
import "C"

import (
	"encoding/binary"
	"net/http"
	"net/url"
	"slices"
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

// packedHeadSize covers a packed request up to the lengths of its headers.
const packedHeadSize = 44

// pack writes a request over buffer, in the packed form of spile_request.
func pack(buffer []byte, request *Request, needs *needs) []byte {
	// The room is for the host and a few headers.
	headers := make([]string, 0, 8)
	if needs.host && request.Host != "" {
		headers = append(headers, "Host", request.Host)
	}
	if needs == everything {
		for name, values := range request.Header {
			headers = appendHeader(headers, name, values)
		}
	}
	for _, name := range needs.headers {
		headers = appendHeader(headers, name, request.Header[name])
	}

	var flags uint32
	if request.HasCost {
		flags = C.SPILE_REQUEST_HAS_COST
	}
	// A loop over the six fixed fields would take twice as long. The query stays in the path.
	buffer = slices.Grow(buffer[:0], packedHeadSize)[:packedHeadSize]
	head, order := (*[packedHeadSize]byte)(buffer), binary.NativeEndian
	order.PutUint64(head[0:], uint64(request.Cost))
	order.PutUint32(head[8:], flags)
	order.PutUint32(head[12:], uint32(needs.version))
	order.PutUint32(head[16:], uint32(6+len(headers)))
	order.PutUint32(head[20:], uint32(len(request.Method)))
	order.PutUint32(head[24:], uint32(len(request.Path)))
	order.PutUint32(head[28:], 0)
	order.PutUint32(head[32:], uint32(len(request.Peer)))
	order.PutUint32(head[36:], uint32(len(request.User)))
	order.PutUint32(head[40:], uint32(len(request.Plan)))
	for _, part := range headers {
		buffer = order.AppendUint32(buffer, uint32(len(part)))
	}
	buffer = append(append(append(buffer, request.Method...), request.Path...), request.Peer...)
	if request.User != "" || request.Plan != "" {
		buffer = append(append(buffer, request.User...), request.Plan...)
	}
	for _, part := range headers {
		buffer = append(buffer, part...)
	}
	return buffer
}

func appendHeader(fields []string, name string, values []string) []string {
	for _, value := range values {
		fields = append(fields, name, value)
	}
	return fields
}
