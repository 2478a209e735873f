package spile_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"testing"
	"time"

	"spile"
)

type httpCase struct {
	Name, Policy string
	Requests     []httpStep
}

type httpStep struct {
	AtMs                           int `json:"at_ms"`
	Method, Path, Peer, User, Plan string
	Headers                        [][2]string
	Status                         int
	Expect                         map[string]*string
	Body                           any
}

func (s httpStep) throughDecide(t *testing.T, policy *spile.Policy) *httptest.ResponseRecorder {
	request := spile.Request{Method: s.Method, Path: s.Path, Peer: s.Peer, User: s.User, Plan: s.Plan, Header: http.Header{}}
	for _, line := range s.Headers {
		request.Header[line[0]] = append(request.Header[line[0]], line[1])
	}
	response, verdict := httptest.NewRecorder(), decide(t, policy, request)
	equal(t, verdict.Status, s.Status)
	verdict.Write(response)
	return response
}

func (s httpStep) throughMiddleware(t *testing.T, policy *spile.Policy) *httptest.ResponseRecorder {
	request := httptest.NewRequest(s.Method, s.Path, nil)
	request.RemoteAddr = s.Peer
	for _, line := range s.Headers {
		if line[0] == "Host" {
			request.Host = line[1]
		} else {
			request.Header.Add(line[0], line[1])
		}
	}
	response := serve(limited(t, policy, spile.MiddlewareConfig{
		User: func(*http.Request) string { return s.User },
		Plan: func(*http.Request) string { return s.Plan },
	}, hello), request)
	equal(t, response.Body.String() == "hello", s.Status == http.StatusOK)
	return response
}

func (s httpStep) expects(response *httptest.ResponseRecorder) bool {
	for name, value := range s.Expect {
		got := response.Header().Values(name)
		if value == nil && got != nil || value != nil && !slices.Equal(got, []string{*value}) {
			return false
		}
	}
	var body any
	return response.Code == s.Status &&
		(s.Body == nil || json.Unmarshal(response.Body.Bytes(), &body) == nil && reflect.DeepEqual(body, s.Body))
}

func TestHTTPCases(t *testing.T) {
	ways := map[string]func(httpStep, *testing.T, *spile.Policy) *httptest.ResponseRecorder{
		"Decide":     httpStep.throughDecide,
		"Middleware": httpStep.throughMiddleware,
	}
	onEveryStore(t, func(t *testing.T, store string) {
		for number, c := range readCases[httpCase](t, "http.json") {
			for way, send := range ways {
				t.Run(way+"/"+c.Name, func(t *testing.T) {
					if store[0] == '/' {
						// A file keeps its manual clock, which cannot go back to zero.
						store = tableFile(t)
					}
					toml := fmt.Sprintf("name = \"%s %d\"\n%s", way, number, c.Policy)
					policy := policyOn(t, store, toml, new(journal).option())
					for i, step := range c.Requests {
						step.Method, step.Path, step.Peer = cmp.Or(step.Method, "GET"), cmp.Or(step.Path, "/"), cmp.Or(step.Peer, peer)
						is(t, policy.Limiter().SetTime(time.Duration(step.AtMs)*time.Millisecond), nil)
						if response := send(step, t, policy); !step.expects(response) {
							t.Fatalf("request %d got %d, %v, %s", i, response.Code, response.Header(), response.Body)
						}
					}
				})
			}
		}
	})
}
