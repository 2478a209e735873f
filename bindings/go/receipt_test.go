package spile_test

import (
	"net/http"
	"testing"

	"spile"
)

func TestAReloadOfTheKeySendsNoRefundOrChargeToTheAddress(t *testing.T) {
	const keyedBy = "[default]\nrate = \"10/day\"\nkey = \"header:"
	policy, err := spile.ParsePolicy(keyedBy+`A"`, spile.WithClock(spile.ClockManual), spile.WithCapacity(100))
	is(t, err, nil)
	defer policy.Close()
	reload := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		verdict, _ := spile.VerdictFrom(r.Context())
		decide(t, policy, spile.Request{Peer: r.RemoteAddr, Cost: 2})
		is(t, policy.UpdateTOML(keyedBy+`B"`), nil)
		is(t, verdict.Refund(r.Context()), nil)
		is(t, verdict.Charge(r.Context(), 3), spile.ErrPolicy)
		equal(t, decide(t, policy, spile.Request{Peer: r.RemoteAddr}).Remaining, 7)
	})
	handler := limited(t, policy, spile.MiddlewareConfig{KeepVerdict: true}, reload)
	equal(t, get(handler, "/", "A", "k", "B", "k").Code, 200)
}
