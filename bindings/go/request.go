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
func RequestOf(r *http.Request) Request {
	return Request{Method: r.Method, Path: targetOf(r), Peer: r.RemoteAddr, Host: r.Host, Header: r.Header}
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

// A packer writes requests in the packed form of spile_request.
type packer struct {
	// packed has the numbers, and gets the text behind them once their count is known.
	packed, text []byte
}

const fieldCountOffset = 16

func (p *packer) pack(request *Request, needs *needs) error {
	if request.Cost < 0 {
		return notNegative("the cost", request.Cost)
	}
	var flags uint32
	if request.HasCost {
		flags = C.SPILE_REQUEST_HAS_COST
	}
	order := binary.NativeEndian
	p.packed, p.text = order.AppendUint64(p.packed[:0], uint64(request.Cost)), p.text[:0]
	p.packed = order.AppendUint32(p.packed, flags)
	p.packed = order.AppendUint32(p.packed, uint32(needs.version))
	p.packed = order.AppendUint32(p.packed, 0)

	const queryIsInPath = ""
	p.add(request.Method, request.Path, queryIsInPath, request.Peer, request.User, request.Plan)
	if needs.host && request.Host != "" {
		p.add("Host", request.Host)
	}
	if needs == everything {
		for name, values := range request.Header {
			p.addHeader(name, values)
		}
	}
	for _, name := range needs.headers {
		p.addHeader(name, request.Header[name])
	}

	lengths := p.packed[fieldCountOffset+4:]
	order.PutUint32(p.packed[fieldCountOffset:], uint32(len(lengths)/4))
	p.packed = append(p.packed, p.text...)
	return nil
}

func (p *packer) addHeader(name string, values []string) {
	for _, value := range values {
		p.add(name, value)
	}
}

func (p *packer) add(fields ...string) {
	packed, text := p.packed, p.text
	for _, field := range fields {
		packed = binary.NativeEndian.AppendUint32(packed, uint32(len(field)))
		text = append(text, field...)
	}
	p.packed, p.text = packed, text
}
