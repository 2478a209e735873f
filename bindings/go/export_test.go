package spile

// SignalsHeld is how many calls a remote limiter's queue still knows of.
func SignalsHeld(l *Limiter) int {
	l.queue.mutex.Lock()
	defer l.queue.mutex.Unlock()
	return len(l.queue.signals)
}
