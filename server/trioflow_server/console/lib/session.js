// Who is signed in, as `GET /v1/session` tells it.
import { createContext, useContext } from "./view.js";

export const Session = createContext(null);
export const useIsAdmin = () => useContext(Session).roles.includes("admin");
